#include "runtime/step/replicas.h"

namespace tbe {

Replicas::Replicas(Context& context, TableStore& tables, const Plan& plan)
    : context_(context), tables_(tables), batch_{tables.no_replica_work()} {
  const auto floats_of = [&](size_t t) {
    return lane_floats(plan.tables[t].rows, plan.tables[t].columns + 1);
  };
  size_t floats = 0;
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    if (plan.tables[t].is_replicated()) floats += floats_of(replicated_.emplace_back(t));
  }
  if (replicated_.empty()) return;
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
  if (!replicated_.empty()) context_.exchange().all_reduce(mode, {slots_.data(), slots_.size()});
}

void Replicas::update() {
  if (replicated_.empty()) return;
  context_.device().kernels().pass_over(batch_, RowPass::kUpdate);
  clear();
}

void Replicas::add_squares(ExactSum* sums) {
  if (replicated_.empty()) return;
  if (context_.rank() == 0) context_.device().kernels().add_squares(batch_, sums);
  clear();
}

void Replicas::clear() { context_.device().zero(slots_.data(), slots_.size() * sizeof(float)); }

void Replicas::align() {
  if (!std::exchange(may_differ_, false)) return;
  Device& device = context_.device();
  const bool is_first = context_.rank() == 0;
  for (const size_t t : replicated_) {
    const Shard& shard = tables_.shard(t);
    const int64_t bytes = shard.layout.bytes;
    const std::vector<Extent> to(context_.ranks(), {0, is_first ? static_cast<size_t>(bytes) : 0});
    std::vector<Extent> from(context_.ranks());
    from[0].size = bytes;
    char* const copy = copy_.reserve(bytes);
    tables_.use_rows([&] {
      if (shard.cached()) device.kernels().flush({shard, true});
      if (is_first) device.copy(copy, shard.memory, bytes, Stream::kCompute);
      context_.exchange().all_to_all(ExchangeMode::kBlocking, copy, to, copy, from);
      if (!is_first) device.copy(shard.memory, copy, bytes, Stream::kCompute);
    });
  }
}

}  // namespace tbe
