#include "tbe/embeddings.h"

#include <bit>

#include "config/write.h"
#include "runtime/api/impl.h"
#include "runtime/comm/rank_environment.h"
#include "sharding/describe.h"
#include "sharding/planner.h"

namespace tbe {
namespace {

void check_steps(int64_t steps) {
  if (steps < 0) throw InputError(fmt::format("there cannot have been {} steps", steps));
}

std::vector<int64_t> of_features(const Ticket& ticket, int64_t FeatureBatch::* number) {
  std::vector<int64_t> all(ticket ? ticket.routing()->features.size() : 0);
  for (size_t f = 0; f < all.size(); ++f) all[f] = ticket.routing()->features.host()[f].*number;
  return all;
}

std::shared_ptr<Communicator> or_world(std::shared_ptr<Communicator> given, const Config& config) {
  if (given) return given;
  // A bad timeout is reported with the other settings, which takes a communicator.
  const double timeout = config.runtime.timeout_seconds;
  return all_launched_ranks(timeout > 0 && timeout <= 1e8 ? timeout
                                                          : RuntimeConfig().timeout_seconds);
}

}  // namespace

Embeddings::Impl::Impl(const Config& config, std::shared_ptr<Communicator> communicator)
    : context(config, std::move(communicator)), arrays(context), given(config) {
  context.peers().agree("start-up", [&] {
    engine = std::make_unique<Engine>(context, config, make_plan(config, context.cluster()));
  });
  add_warnings({});
}

// Settings that do not load fail all ranks, which meet for the first time in the constructor.
Embeddings Embeddings::Impl::open(const std::function<LoadedConfig()>& load,
                                  std::shared_ptr<Communicator> communicator,
                                  const Defaults& defaults) {
  LoadedConfig loaded;
  try {
    loaded = load();
  } catch (const ConfigError&) {
    Peers(or_world(std::move(communicator), {})).agree("start-up", [] { throw; });
    throw;
  }
  Config& config = loaded.config;
  communicator = or_world(std::move(communicator), config);
  if (defaults.seed) {
    Peers peers(communicator);
    peers.barrier("start-up");
    const int64_t seed = std::stoll(peers.broadcast(std::to_string(*defaults.seed)));
    if (!loaded.given.contains("seed")) config.seed = seed;
  }
  if (defaults.gpu && !loaded.given.contains("runtime.gpu") &&
      config.runtime.backend != BackendType::kCpu &&
      cuda::find_gpu(static_cast<int>(*defaults.gpu)).problem.empty())
    config.runtime.gpu = *defaults.gpu;
  Embeddings made(config, std::move(communicator));
  made.impl_->add_warnings(loaded.warnings);
  return made;
}

// It also renews the warnings that follow from the settings.
void Embeddings::Impl::add_warnings(const std::vector<std::string>& more) {
  lasting_warnings.insert(lasting_warnings.end(), more.begin(), more.end());
  warnings = idle_settings(engine->config());
  std::ranges::move(plan_warnings(engine->config(), engine->plan()), std::back_inserter(warnings));
  warnings.insert(warnings.end(), context.hardware().warnings.begin(),
                  context.hardware().warnings.end());
  warnings.insert(warnings.end(), lasting_warnings.begin(), lasting_warnings.end());
}

void Embeddings::Impl::check_checkpoint_call(const std::string& folder) const {
  if (folder.empty() || folder.find('\0') != std::string::npos)
    throw InputError(quote(folder) + " is not the name of a folder");
  if (!engine->kept().empty())
    throw InputError("accumulated gradients wait for their update, and no checkpoint holds those");
}

size_t Embeddings::Impl::index_of(const std::string& table) const {
  const std::vector<TableConfig>& tables = engine->config().tables;
  const auto found = std::ranges::find(tables, table, &TableConfig::name);
  if (found != tables.end()) return found - tables.begin();
  std::vector<std::string> names(tables.size());
  std::ranges::transform(tables, names.begin(), &TableConfig::name);
  throw InputError(fmt::format("there is no table {}{}", quote(table), suggestion(table, names)));
}

// Throws on all ranks or on none.
// A scheduler calls this at every step, so the long comparison is only for naming a difference.
void Embeddings::Impl::reconfigure(const Config& config, const Hyperparameters& change) {
  context.peers().agree("set_hyperparameters", [&] {
    check_none_started();
    validate(config);
  });
  uint64_t digest = 0;
  bool idle = false;
  for (const Hyperparameter& each : kHyperparameters) {
    digest = random_bits(digest, std::bit_cast<uint64_t>((change.*each.change).value_or(-1)));
    idle =
        idle || (change.*each.change && std::ranges::any_of(config.tables, [&](const auto& table) {
                   return each.unused(config.optimizer, {&table, 1}) != nullptr;
                 }));
  }
  if (!context.peers().same(static_cast<int64_t>(digest)))
    context.peers().compare(shared_settings(config));
  engine->reconfigure(config);
  if (idle) add_warnings({});
}

int64_t Ticket::output_rows() const { return routing_ ? routing_->output_rows() : 0; }
int64_t Ticket::output_size() const { return routing_ ? routing_->output_floats : 0; }
bool Ticket::is_by_feature() const { return routing_ && routing_->by_feature; }

std::vector<int64_t> Ticket::feature_bags() const {
  return of_features(*this, &FeatureBatch::bags);
}
std::vector<int64_t> Ticket::feature_rows() const {
  return of_features(*this, &FeatureBatch::rows);
}
int64_t Ticket::id_count() const { return routing_ ? routing_->own_ids : 0; }

Embeddings::Embeddings(const Config& config, std::shared_ptr<Communicator> communicator)
    : impl_(std::make_unique<Impl>(config, or_world(std::move(communicator), config))) {}
Embeddings::Embeddings(Embeddings&&) noexcept = default;
Embeddings& Embeddings::operator=(Embeddings&&) noexcept = default;
Embeddings::~Embeddings() { abandon_if_forked(impl_); }

Embeddings Embeddings::from_file(const std::string& path,
                                 std::shared_ptr<Communicator> communicator,
                                 const Defaults& defaults) {
  return Impl::open([&] { return load_config(path); }, std::move(communicator), defaults);
}

Embeddings Embeddings::from_toml(const std::string& text,
                                 std::shared_ptr<Communicator> communicator,
                                 const Defaults& defaults) {
  return Impl::open([&] { return parse_config(text); }, std::move(communicator), defaults);
}

const Config& Embeddings::config() const { return impl_->engine->config(); }
int64_t Embeddings::feature_count() const { return impl_->engine->layout().lanes().feature_count; }
int Embeddings::gpu() const { return impl_->context.device().gpu(); }
void Embeddings::set_stream(void* stream) { impl_->context.device().set_caller_stream(stream); }
int Embeddings::rank() const { return impl_->context.rank(); }
int Embeddings::world_size() const { return impl_->context.ranks(); }
int64_t Embeddings::output_dim() const { return impl_->engine->layout().output_dim(); }
int64_t Embeddings::steps() const { return impl_->engine->gradient_check().updates(); }
Skips Embeddings::skips() const { return impl_->engine->gradient_check().skips(); }
int64_t Embeddings::bad_ids() const { return impl_->engine->bad_ids(); }
std::string Embeddings::backend() const { return impl_->context.device().name(); }
std::string Embeddings::simd() const { return impl_->context.device().simd(); }
int Embeddings::threads() const { return impl_->context.device().threads(); }
const std::string& Embeddings::hardware() const { return impl_->context.hardware().description; }
int64_t Embeddings::graph_replays() const { return impl_->context.device().kernels().replays(); }
const std::vector<std::string>& Embeddings::warnings() const { return impl_->warnings; }

bool Embeddings::is_by_feature() const { return !impl_->engine->layout().has_one_matrix(); }

TableShards Embeddings::shards(const std::string& table) const {
  const size_t index = impl_->index_of(table);
  const TablePlan& plan = impl_->engine->plan().tables[index];
  const Shard& shard = impl_->engine->tables().shard(index);
  return {plan.sharding, plan.ranks, shard.first_column, shard.dim};
}

CacheCounts Embeddings::cache_counts(const std::string& table) const {
  return impl_->engine->tables().cache_counts(impl_->index_of(table));
}

std::vector<Metric> Embeddings::metrics() const {
  impl_->context.check_process();
  impl_->engine->metrics().publish_all();
  return impl_->context.metrics().read();
}

std::string Embeddings::metrics_text() const {
  impl_->context.check_process();
  impl_->engine->metrics().publish_all();
  return impl_->context.metrics().text();
}

void Embeddings::flush() {
  impl_->call("flush", 0, [] {}, [&] { impl_->engine->tables().flush(false); });
}

void Embeddings::reset_cache() {
  impl_->call("reset_cache", 0, [] {}, [&] { impl_->engine->tables().flush(true); });
}

void Embeddings::set_hyperparameters(const Hyperparameters& change) {
  Config config = impl_->engine->config();
  config.optimizer = changed(config.optimizer, change);
  impl_->context.telling_peers([&] { impl_->reconfigure(config, change); });
}

void Embeddings::set_hyperparameters(const std::string& table, const Hyperparameters& change) {
  impl_->call_on(
      "set_hyperparameters(t)", table, {}, [](const TableConfig&) {},
      [&](size_t index) {
        Config config = impl_->engine->config();
        config.tables[index].optimizer = changed(config.tables[index].optimizer, change);
        impl_->reconfigure(config, change);
      });
}

void Embeddings::save(const std::string& folder, int64_t keep, const std::string& notes) {
  const auto check = [&] {
    impl_->check_checkpoint_call(folder);
    if (keep < 1) throw InputError(fmt::format("keep must be at least 1, not {}", keep));
  };
  impl_->call("save", 0, check, [&] {
    Snapshot snapshot = take_snapshot(*impl_->engine, impl_->saver.parent(folder));
    snapshot.manifest.changes =
        difference(hyperparameters_of(impl_->given), hyperparameters_of(config()));
    snapshot.manifest.notes = notes;
    const Saved saved = impl_->saver.save(std::move(snapshot), folder, {keep});
    if (!saved.warnings.empty()) impl_->add_warnings(saved.warnings);
  });
}

std::string Embeddings::load(const std::string& folder) {
  const auto with_changes = [&](const Manifest& saved) {
    return changed(impl_->given, saved.changes);
  };
  const LoadOptions options{.check = [&](const Manifest& saved) { validate(with_changes(saved)); },
                            .verifies_first = true};
  return impl_->call(
      "load", 0, [&] { impl_->check_checkpoint_call(folder); },
      [&] {
        const Loaded loaded = restore(*impl_->engine, folder, impl_->saver.known(), options);
        impl_->engine->reconfigure(with_changes(loaded.checkpoint.manifest));
        impl_->add_warnings(loaded.warnings);
        return loaded.checkpoint.manifest.notes;
      });
}

void Embeddings::set_steps(int64_t steps) {
  impl_->call(
      "set_steps", steps, [&] { check_steps(steps); },
      [&] { impl_->engine->set_steps(std::vector(config().tables.size(), steps)); });
}

void Embeddings::set_table_steps(std::span<const int64_t> steps) {
  impl_->check_none_started();
  check_size("steps", steps.size(), std::ssize(config().tables), 1);
  std::ranges::for_each(steps, check_steps);
  impl_->run([&] { impl_->engine->set_steps(steps); });
}

std::vector<int64_t> Embeddings::table_steps() const {
  impl_->context.check_process();
  std::vector<int64_t> steps(config().tables.size());
  std::ranges::transform(impl_->engine->tables().clocks().read(), steps.begin(), &Clock::step);
  return steps;
}

std::vector<std::string> Embeddings::gather(const std::string& call, const std::string& text) {
  return impl_->context.telling_peers([&] { return impl_->context.peers().gather(call, text); });
}

void Embeddings::refuse(const std::string& reason) {
  impl_->context.check_process();
  impl_->context.peers().agree("refuse", [&] { throw InputError(reason); });
  throw InputError(reason);
}

void Embeddings::abort(const std::string& reason) noexcept { impl_->context.abort(reason); }

}  // namespace tbe
