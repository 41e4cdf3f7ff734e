// What an update in two stages does before it changes a row. See kernels/summed_rows.h.
#if defined(TBE_CPU_SUMMED_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_SUMMED_ROWS_INL_H
#undef TBE_CPU_SUMMED_ROWS_INL_H
#else
#define TBE_CPU_SUMMED_ROWS_INL_H
#endif

#include "kernels/cpu/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

inline void fill_slots(const UpdateTask& task) {
  const SummedRows summed = *task.summed;
  const int64_t dim = task.shard->dim;
  const GradientSummer summer(dim);
  for (int64_t run = 0, begin = 0; run < task.run_count; ++run) {
    const int64_t end = piece_of(task.runs[run]);
    const float* gradient = summer.sum(task, std::exchange(begin, end), end, task.room);
    const uint32_t row = row_of(task.runs[run]);
    const int64_t slot = summed.rows == nullptr ? row : task.first_slot + run;
    if (summed.rows != nullptr) summed.rows[slot] = row;
    summed.marks[slot] = 1;
    float* sum = summed.gradients + slot * dim;
    for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
      const Vector so_far = summed.accumulates ? access.load(sum + c) : splat(0);
      access.store(so_far + access.load(gradient + c), sum + c);
    });
  }
}

/// The new norm comes from an update of a copy of the row.
template <class Rule>
void measure_rows(const UpdateTask& task, RowPass pass) {
  const Shard shard = *task.shard;
  const SummedRows summed = *task.summed;
  const Clock clock = *shard.clock;
  const int64_t dim = shard.dim;
  float* const weights = task.room;
  float* const state = task.room + task.row_room;
  const RowPrefetcher<Rule> prefetcher(shard);
  for (int64_t run = 0; run < task.run_count; ++run) {
    prefetcher.whole(
        shard.find(row_of(task.runs[std::min(run + prefetcher.rows_ahead(), task.run_count - 1)])));
    const Row row = shard.find(row_of(task.runs[run]));
    const int64_t slot = task.slot_of(run);
    const float* gradient = summed.gradients + slot * dim;
    widen_row(shard.precision, row.weights, dim, weights);
    if (pass == RowPass::kSums) {
      const RuleSums<Rule> own =
          sums_of_row<Rule>(clock.scalars, dim, gradient, weights, row.state);
      for (int s = 0; s < Rule::kSums; ++s) summed.sums.own_share(slot * Rule::kSums + s) = own[s];
      continue;
    }
    std::copy_n(row.state, shard.state_width, state);
    const RowRates rates = rates_of_row<Rule>(
        clock.scalars, sums_of_slices<Rule>(summed.sums, slot),
        1 / static_cast<float>(shard.table_dim), state + Rule::kElementStates * dim);
    const Factor keep = shard.stamped() ? clock.decay.in_update(*row.stamp) : clock.scalars.keep;
    update_elements<Rule>(clock.scalars, rates, keep, dim, gradient, weights, state, dim,
                          [](int64_t) {});
    summed.squares.own_share(slot) = sum_of_squares(weights, dim);
  }
}

inline void measure(const UpdateTask& task, RowPass pass) {
  with_rule(task.shard->optimizer, []<class Rule>(Rule) { return &measure_rows<Rule>; })(task,
                                                                                         pass);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
