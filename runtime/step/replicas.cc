#include "runtime/step/replicas.h"

#include <algorithm>

namespace tbe {

Replicas::Replicas(Context& context, TableStore& tables, const Config& config, const Plan& plan)
    : context_(context), tables_(tables), batch_{tables.no_replica_work()} {
  const auto floats_of = [&](size_t t) {
    return lane_floats(plan.tables[t].rows, plan.tables[t].columns + 1);
  };
  size_t floats = 0;
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    if (plan.tables[t].is_replicated()) floats += floats_of(replicated_.emplace_back(t));
  }
  if (replicated_.empty()) return;
  const auto trains = [&](size_t t) { return !config.tables[t].frozen; };
  std::ranges::stable_partition(replicated_, trains);
  writing_.resize(replicated_.size());
  slots_.reset(floats);
  std::vector<SummedRows> summed(plan.tables.size());
  float* next = slots_.data();
  for (const size_t t : replicated_) {
    const TablePlan& table = plan.tables[t];
    summed[t] = {.slots = table.rows,
                 .gradients = next,
                 .marks = next + table.rows * table.columns,
                 .accumulates = true};
    next += floats_of(t);
    if (trains(t)) trained_floats_ = next - slots_.data();
    batch_.most_slots = std::max(batch_.most_slots, table.rows);
  }
  summed_ = Buffer(context.device(), summed);
  batch_.work.summed = summed_.data();
}

void Replicas::add(const Routing& routing, const float* gradient, const float* exchange) {
  if (replicated_.empty()) return;
  LookupBatch work = routing.replica_work;
  work.summed = summed_.data();
  context_.device().kernels().sum_rows(work, gradient, exchange);
}

void Replicas::reduce(ExchangeMode mode) {
  if (trained_floats_ > 0) context_.exchange().all_reduce(mode, {slots_.data(), trained_floats_});
}

void Replicas::update() {
  if (replicated_.empty()) return;
  context_.device().kernels().pass_over(batch_, RowPass::kUpdate);
  clear();
}

void Replicas::add_squares(ExactSum* sums) {
  if (replicated_.empty()) return;
  context_.exchange().all_reduce(ExchangeMode::kBlocking, {slots_.data(), slots_.size()});
  if (context_.rank() == 0) context_.device().kernels().add_squares(batch_, sums);
  clear();
}

void Replicas::clear() { context_.device().zero(slots_.data(), slots_.size() * sizeof(float)); }

void Replicas::note(size_t table, Writing writing) {
  const size_t place = std::ranges::find(replicated_, table) - replicated_.begin();
  if (place < writing_.size()) writing_[place] = std::max(writing_[place], writing);
}

bool Replicas::any_written() const {
  return std::ranges::any_of(writing_, [](Writing writing) { return writing != Writing::kNo; });
}

void Replicas::align(Writing ended) {
  if (!std::exchange(may_differ_, false)) return;
  std::vector<double> writers;
  for (Writing& writing : writing_) {
    writers.push_back(writing == Writing::kNo ? 0 : 1);
    if (writing <= ended) writing = Writing::kNo;
  }
  context_.peers().sum(writers);
  for (size_t i = 0; i < replicated_.size(); ++i) {
    if (writers[i] > 0) tables_.use_rows([&] { broadcast(tables_.shard(replicated_[i])); });
  }
}

void Replicas::broadcast(const Shard& shard) {
  constexpr int64_t kChunkBytes = 1 << 20;
  Device& device = context_.device();
  const bool is_first = context_.rank() == 0;
  if (shard.cached()) device.kernels().flush({shard, true});
  char* const chunk = chunk_.reserve(std::min(shard.layout.bytes, kChunkBytes));
  for (int64_t first = 0; first < shard.layout.bytes; first += kChunkBytes) {
    const size_t bytes = std::min(shard.layout.bytes - first, kChunkBytes);
    const std::vector<Extent> to(context_.ranks(), {0, is_first ? bytes : 0});
    std::vector<Extent> from(context_.ranks());
    from[0].size = bytes;
    if (is_first) device.copy(chunk, shard.memory + first, bytes, Stream::kCompute);
    context_.exchange().all_to_all(ExchangeMode::kBlocking, {chunk, to, chunk, from});
    if (!is_first) device.copy(shard.memory + first, chunk, bytes, Stream::kCompute);
  }
}

}  // namespace tbe
