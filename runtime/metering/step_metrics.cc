#include "runtime/metering/step_metrics.h"

#include "config/names.h"
#include "monitoring/families.h"
#include "optim/schedule.h"
#include "sharding/storage.h"

namespace tbe {
namespace {

using namespace families;  // NOLINT(google-build-using-namespace)

Labels tier(bool main) { return {{"tier", main ? "main" : "offload"}}; }

template <class Total>
void raise_to(Counter* counter, Total total) {
  if (counter != nullptr && counter->Value() < static_cast<double>(total))
    counter->Increment(static_cast<double>(total) - counter->Value());
}

}  // namespace

StepMetrics::Keys::Keys(Registry& metrics, const std::string& table, const KeyShard& its_shard)
    : shard(&its_shard),
      held(&metrics.series(kKeys, {{"table", table}})),
      main_bytes(&metrics.series(kTableBytes, {{"table", table}, {"tier", "main"}})),
      offloaded_bytes(shard->bytes(Memory::kOffload) == 0
                          ? nullptr
                          : &metrics.series(kTableBytes, {{"table", table}, {"tier", "offload"}})),
      made(&metrics.series(kKeysMade, {{"table", table}})),
      evicted(&metrics.series(kKeysEvicted, {{"table", table}})),
      expired(&metrics.series(kKeysExpired, {{"table", table}})),
      dropped(&metrics.series(kKeysDropped, {{"table", table}})),
      missed(&metrics.series(kKeyMisses, {{"table", table}})) {
  if (const auto limit = static_cast<double>(shard->view().capacity); limit > 0)
    metrics.series(kKeyLimit, {{"table", table}}).Set(limit * shard->range().size() / kPrefixes);
}

void StepMetrics::Keys::publish(const KeyTally& tally) const {
  held->Set(static_cast<double>(tally.held()));
  main_bytes->Set(static_cast<double>(shard->bytes(Memory::kDevice)));
  if (offloaded_bytes != nullptr)
    offloaded_bytes->Set(static_cast<double>(shard->bytes(Memory::kOffload)));
  raise_to(made, tally.made);
  raise_to(evicted, tally.evicted);
  raise_to(expired, tally.expired);
  raise_to(dropped, tally.dropped);
  raise_to(missed, tally.missed);
}

StepMetrics::StepMetrics(Context& context, const Config& config, const Plan& plan,
                         const TableStore& tables, const KeyStore& keys,
                         const GradientCheck& gradient_check)
    : context_(context),
      config_(config),
      store_(tables),
      gradient_check_(gradient_check),
      steps_(context.metrics().series(kSteps)),
      samples_(context.metrics().series(kSamples)),
      skips_(context.metrics().series(kSkips)),
      learning_rate_(context.metrics().series(kLearningRate, {{"optimizer", "tables"}})),
      main_memory_(context.metrics().series(kMemory, tier(true))),
      offloaded_memory_(context.metrics().series(kMemory, tier(false))),
      tallies_(context.device(), config.tables.size(), Memory::kStaging),
      skip_flag_(context.device(), 1, Memory::kStaging),
      arrived_(context.device().make_event()) {
  for (size_t t = 0; t < config.tables.size(); ++t)
    add_table(config.tables[t], plan.tables[t], tables.shard(t), keys.shard(t));
  Registry& metrics = context.metrics();
  const Load& load = plan.loads.at(context.rank());
  metrics.series(kPlannedMemory, tier(true)).Set(load.memory());
  metrics.series(kPlannedMemory, tier(false)).Set(load.offloaded);
  metrics.series(kMemoryBudget).Set(plan.cluster.budget);
  metrics.series(kCheckpointFailures);
  publish();
}

void StepMetrics::add_table(const TableConfig& table, const TablePlan& plan, const Shard& shard,
                            const KeyShard* keys) {
  Registry& metrics = context_.metrics();
  const Labels named = {{"table", table.name}};
  Table& series = tables_.emplace_back();
  series.bad_ids = &metrics.series(kBadIds, named);
  if (shard.rows == 0) return;
  metrics
      .series(kShard, {{"table", table.name},
                       {"sharding", name_of(plan.sharding)},
                       {"optimizer", name_of(shard.optimizer)}})
      .Set(1);
  series.lookups = &metrics.series(kLookups, named);
  series.updated_rows = &metrics.series(kUpdatedRows, named);
  const Load load = Storage(config_, table, shard.rows, shard.dim).load;
  for (const bool main : {true, false}) {
    Labels labels = tier(main);
    labels.insert(*named.begin());
    if (const double bytes = main ? load.memory() : load.offloaded; bytes > 0)
      metrics.series(kTableBytes, labels).Set(bytes);
  }
  if (keys != nullptr) series.keys.emplace(metrics, table.name, *keys);
  if (!shard.cached()) return;
  series.hits = &metrics.series(kCacheHits, named);
  series.misses = &metrics.series(kCacheMisses, named);
  series.evictions = &metrics.series(kCacheEvictions, named);
}

void StepMetrics::count_lookups(const Routing& routing) {
  if (!on_) return;
  for (const Block& block : std::span(routing.blocks.host(), routing.work.block_count)) {
    if (block.ids > 0 && store_.shard(block.shard).first_column == 0)
      tables_[block.shard].lookups->Increment(static_cast<double>(block.ids));
  }
}

void StepMetrics::count_samples(const Routing& routing) {
  samples_.Increment(static_cast<double>(routing.most_bags));
}

void StepMetrics::poll() {
  if (!on_) return;
  if (!requested_ && (context_.device().gpu() < 0 || PhaseTimer::Clock::now() >= next_request_))
    request();
  if (requested_ && arrived_->passed()) publish();
}

void StepMetrics::publish_all() {
  context_.device().wait(Stream::kPrepare);
  request();
  context_.device().wait(Stream::kCompute);
  publish();
  context_.timer().end_round();
}

void StepMetrics::set_on(bool on) {
  on_ = on;
  context_.timer().set_on(on);
}

// The next batch's `prepare` may be counting meanwhile. Each count is one word that only rises.
void StepMetrics::request() {
  Device& device = context_.device();
  device.copy(tallies_.data(), store_.tallies(), tallies_.size() * sizeof(TableTally),
              Stream::kCompute);
  if (const SkipFlag* skip_flag = gradient_check_.skip_flag())
    device.copy(skip_flag_.data(), skip_flag, sizeof(SkipFlag), Stream::kCompute);
  arrived_->record(Stream::kCompute);
  attempts_ = gradient_check_.attempts();
  requested_ = true;
  next_request_ = PhaseTimer::Clock::now() + kGpuInterval;
}

void StepMetrics::publish() {
  requested_ = false;
  for (size_t t = 0; t < tables_.size(); ++t) {
    const TableTally& tally = tallies_.data()[t];
    raise_to(tables_[t].bad_ids, tally.bad_ids);
    raise_to(tables_[t].updated_rows, tally.updated_rows);
    raise_to(tables_[t].hits, tally.cache.hits);
    raise_to(tables_[t].misses, tally.cache.misses);
    raise_to(tables_[t].evictions, tally.cache.evictions);
    if (const std::optional<Keys>& keys = tables_[t].keys) keys->publish(tally.keys);
  }
  const SkipFlag& skip_flag = *skip_flag_.data();
  raise_to(&skips_, skip_flag.skipped_here);
  learning_rate_.Set(
      scheduled_rate(config_.optimizer, std::max<int64_t>(1, attempts_ - skip_flag.skipped)));

  const Device& device = context_.device();
  const int64_t staging = device.gpu() < 0 ? device.held(Memory::kStaging) : 0;
  main_memory_.Set(static_cast<double>(device.held(Memory::kDevice) + staging));
  offloaded_memory_.Set(static_cast<double>(device.held(Memory::kOffload)));
}

}  // namespace tbe
