#include "tbe/embeddings.h"

#include "runtime/api/checked_calls.h"
#include "runtime/checkpoint/checkpoint.h"

namespace tbe {
namespace {

void check_steps(int64_t steps) {
  if (steps < 0) throw InputError(fmt::format("there cannot have been {} steps", steps));
}

void check_rows(const TableConfig& table, int64_t first, int64_t count) {
  if (first >= 0 && count >= 0 && first <= table.rows && count <= table.rows - first) return;
  throw InputError(fmt::format("table {} has {} rows, and so not {} from row {} on",
                               quote(table.name), table.rows, count, first));
}

}  // namespace

int64_t Ticket::output_rows() const { return routing_ ? routing_->output_rows : 0; }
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

const Config& Embeddings::config() const { return impl_->step->config(); }
int64_t Embeddings::feature_count() const { return impl_->step->feature_count(); }
int Embeddings::gpu() const { return impl_->context.backend().gpu(); }
void Embeddings::set_stream(void* stream) { impl_->context.backend().set_caller_stream(stream); }
int Embeddings::rank() const { return impl_->context.rank(); }
int Embeddings::world_size() const { return impl_->context.ranks(); }
int64_t Embeddings::output_dim() const { return impl_->step->output_dim(); }
int64_t Embeddings::steps() const { return impl_->step->gradient_check().updates(); }
Skips Embeddings::skips() const { return impl_->step->gradient_check().skips(); }
int64_t Embeddings::bad_ids() const { return impl_->step->bad_ids(); }
std::string Embeddings::backend() const { return impl_->context.backend().name(); }
std::string Embeddings::simd() const { return impl_->context.backend().simd(); }
int Embeddings::threads() const { return impl_->context.backend().threads(); }
const std::string& Embeddings::hardware() const { return impl_->context.hardware(); }
int64_t Embeddings::graph_replays() const { return impl_->context.backend().replays(); }
const std::vector<std::string>& Embeddings::warnings() const { return impl_->warnings; }

CacheCounts Embeddings::cache_counts(const std::string& table) const {
  return impl_->step->tables().cache_counts(impl_->index_of(table));
}

std::vector<Metric> Embeddings::metrics() const {
  impl_->context.check_process();
  impl_->step->metrics().publish_all();
  return impl_->context.metrics().read();
}

std::string Embeddings::metrics_text() const {
  impl_->context.check_process();
  impl_->step->metrics().publish_all();
  return impl_->context.metrics().text();
}

void Embeddings::flush() {
  impl_->call("flush", 0, [] {}, [&] { impl_->step->tables().flush(false); });
}

void Embeddings::reset_cache() {
  impl_->call("reset_cache", 0, [] {}, [&] { impl_->step->tables().flush(true); });
}

Ticket Embeddings::prepare(const Batch& batch) { return impl_->prepare(batch); }
Ticket Embeddings::prepare(const Batch32& batch) { return impl_->prepare(batch); }

void Embeddings::forward(const Ticket& ticket, Values output) {
  impl_->call(
      "forward(ticket)", serial_of(ticket),
      [&] { impl_->check_ticket(ticket, "the output", output); },
      [&] { impl_->pool(ticket, output); });
}

Ticket Embeddings::forward(const Batch& batch, Values output) {
  return impl_->forward(batch, output);
}

Ticket Embeddings::forward(const Batch32& batch, Values output) {
  return impl_->forward(batch, output);
}

void Embeddings::backward(Ticket&& ticket, ConstValues gradient, bool update) {
  impl_->backward(ticket, gradient, std::nullopt, update);
}

void Embeddings::backward(Ticket&& ticket, ConstValues gradient, std::span<float> weight_gradient,
                          bool update) {
  impl_->backward(ticket, gradient, weight_gradient, update);
}

void Embeddings::start_prepare(const Batch& batch) { impl_->start_prepare(batch); }
void Embeddings::start_prepare(const Batch32& batch) { impl_->start_prepare(batch); }

void Embeddings::start_forward(Ticket&& ticket, Values output) {
  impl_->call(
      "start_forward", serial_of(ticket),
      [&] { impl_->check_ticket(ticket, "the output", output); },
      [&] {
        const CallerArrays::Output open = impl_->arrays.open_output(output);
        impl_->step->send_outputs(ticket, open.floats, ExchangeMode::kOverlapped);
        impl_->started = {Impl::Started::Call::kForward, std::move(ticket), open};
      });
}

void Embeddings::start_backward(Ticket&& ticket, ConstValues gradient, bool update) {
  using Call = Impl::Started::Call;
  impl_->call(
      update ? "start_backward" : "start_backward(no update)", serial_of(ticket),
      [&] { impl_->check_backward(ticket, gradient); },
      [&] {
        impl_->step->send_gradients(ticket, impl_->arrays.open_input(gradient), update,
                                    ExchangeMode::kOverlapped);
        impl_->started = {
            update ? Call::kBackward : Call::kAccumulate, std::move(ticket), {}, gradient};
      });
}

Ticket Embeddings::wait() {
  using Call = Impl::Started::Call;
  impl_->context.check_process();
  std::optional<Impl::Started> started = std::exchange(impl_->started, std::nullopt);
  if (!started) throw InputError("no call has been started, so there is none to wait for");
  Ticket& ticket = started->ticket;
  Step& step = *impl_->step;
  impl_->run([&] {
    if (started->call == Call::kPrepare) return step.receive_ids(ticket);
    if (started->call == Call::kForward) {
      step.receive_outputs(ticket, started->output.floats);
      return impl_->arrays.close_output(started->output);
    }
    Ticket spent = std::move(ticket);
    step.receive_gradients(spent);
    started->call == Call::kBackward ? step.update(spent) : step.keep(std::move(spent));
    impl_->arrays.close_input(started->gradient);
    if (started->call == Call::kBackward) impl_->context.timer().end_round();
  });
  return std::move(ticket);
}

void Embeddings::lookup(const Batch& batch, Values output) { forward(batch, output); }
void Embeddings::lookup(const Batch32& batch, Values output) { forward(batch, output); }

void Embeddings::set_hyperparameters(const Hyperparameters& change) {
  Config config = impl_->step->config();
  config.optimizer = changed(config.optimizer, change);
  impl_->context.telling_peers([&] { impl_->reconfigure(config, change); });
}

void Embeddings::set_hyperparameters(const std::string& table, const Hyperparameters& change) {
  impl_->call_on(
      "set_hyperparameters(t)", table, {}, [](const TableConfig&) {},
      [&](size_t index) {
        Config config = impl_->step->config();
        config.tables[index].optimizer = changed(config.tables[index].optimizer, change);
        impl_->reconfigure(config, change);
      });
}

std::vector<float> Embeddings::read_rows(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_rows", table, RowPart::kWeights, ids);
}

std::vector<float> Embeddings::read_state(const std::string& table, std::span<const int64_t> ids) {
  return impl_->read("read_state", table, RowPart::kState, ids);
}

std::vector<float> Embeddings::read_table(const std::string& table) {
  return impl_->read("read_table", table, RowPart::kWeights, std::nullopt);
}

std::vector<float> Embeddings::read_table_state(const std::string& table) {
  return impl_->read("read_table_state", table, RowPart::kState, std::nullopt);
}

void Embeddings::write_rows(const std::string& table, std::span<const int64_t> ids,
                            std::span<const float> rows) {
  impl_->write("write_rows", table, RowPart::kWeights, ids, rows);
}

void Embeddings::write_state(const std::string& table, std::span<const int64_t> ids,
                             std::span<const float> state) {
  impl_->write("write_state", table, RowPart::kState, ids, state);
}

void Embeddings::write_table(const std::string& table, std::span<const float> rows) {
  impl_->write("write_table", table, RowPart::kWeights, std::nullopt, rows);
}

void Embeddings::write_table_state(const std::string& table, std::span<const float> state) {
  impl_->write("write_table_state", table, RowPart::kState, std::nullopt, state);
}

std::vector<float> Embeddings::read_range(const std::string& table, RowPart part, int64_t first_row,
                                          int64_t rows) {
  constexpr std::array kNames = {"read(weights)", "read(state)", "read(weights)", "read(decaying)"};
  return impl_->call_on(
      kNames.at(static_cast<size_t>(part)), table, {},
      [&](const TableConfig& c) { check_rows(c, first_row, rows); },
      [&](size_t index) { return tbe::read_range(*impl_->step, index, part, first_row, rows); });
}

void Embeddings::write_range(const std::string& table, RowPart part, int64_t first_row,
                             std::span<const float> values) {
  impl_->check_none_started();
  const size_t index = impl_->index_of(table);
  const int64_t width = width_of(impl_->step->tables().shard(index), part);
  const int64_t rows = width == 0 ? 0 : std::ssize(values) / width;
  check_size("the values", values.size(), rows, width);
  check_rows(config().tables[index], first_row, rows);
  if (part == RowPart::kWeights || part == RowPart::kSavedWeights) {
    check_range(config().tables[index], values);
    impl_->step->count_write();
  }
  impl_->run([&] { tbe::write_range(*impl_->step, index, part, first_row, values); });
}

void Embeddings::save(const std::string& folder, int64_t keep, const std::string& notes) {
  const auto check = [&] {
    impl_->check_checkpoint_call(folder);
    if (keep < 1) throw InputError(fmt::format("keep must be at least 1, not {}", keep));
  };
  impl_->call("save", 0, check, [&] {
    const Changes changes =
        difference(hyperparameters_of(impl_->given), hyperparameters_of(config()));
    impl_->add_warnings(save_checkpoint(*impl_->step, folder, impl_->checkpoints,
                                        {.keep = keep, .changes = changes, .notes = notes})
                            .warnings);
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
        const Loaded loaded = load_checkpoint(*impl_->step, folder, impl_->checkpoints, options);
        impl_->step->reconfigure(with_changes(loaded.checkpoint.manifest));
        impl_->add_warnings(loaded.warnings);
        return loaded.checkpoint.manifest.notes;
      });
}

void Embeddings::set_steps(int64_t steps) {
  impl_->call(
      "set_steps", steps, [&] { check_steps(steps); },
      [&] { impl_->step->set_steps(std::vector(config().tables.size(), steps)); });
}

void Embeddings::set_table_steps(std::span<const int64_t> steps) {
  impl_->check_none_started();
  check_size("steps", steps.size(), std::ssize(config().tables), 1);
  std::ranges::for_each(steps, check_steps);
  impl_->run([&] { impl_->step->set_steps(steps); });
}

std::vector<int64_t> Embeddings::table_steps() const {
  impl_->context.check_process();
  std::vector<int64_t> steps(config().tables.size());
  std::ranges::transform(impl_->step->tables().clocks().read(), steps.begin(), &Clock::step);
  return steps;
}

ShardView Embeddings::view(const std::string& table) {
  return impl_->call_on(
      "view", table, {}, [](const TableConfig&) {},
      [&](size_t index) {
        impl_->step->count_write();
        impl_->step->tables().settle(index);
        const Shard& shard = impl_->step->tables().shard(index);
        const bool resident = config().tables[index].placement == Placement::kResident;
        impl_->arrays.note_view(gpu() >= 0 && !resident && !shard.cached());
        const Row first = shard.rows > 0 ? shard.home(0) : Row{};
        return ShardView{.rows = shard.rows,
                         .first_row = std::max<int64_t>(shard.first_row, 0),
                         .row_step = shard.row_step,
                         .weights = first.weights,
                         .state = first.state,
                         .weights_stride = shard.layout.weights_stride,
                         .state_stride = shard.layout.state_stride,
                         .on_gpu = gpu() >= 0 && resident};
      });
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
