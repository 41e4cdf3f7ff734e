// Both stages of an update in two stages, with a group for each row. See kernels/summed_rows.h.

#include "kernels/cuda/gradient_sums.h"
#include "kernels/cuda/table_kernels.h"
#include "kernels/cuda/update_row.h"

namespace tbe::cuda {
namespace {

// Without a slot for each row, a row takes the slot of its first use after the sort.
TBE_KERNEL fill_each_slot(LookupBatch work, GradientSums sums) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = work.blocks[b];
    const Shard& shard = work.shards[block.shard];
    const SummedRows& summed = work.summed[block.shard];
    if (summed.slots == 0) continue;
    const Group group(group_size_for_row(shard.dim));
    sums.for_runs(block, group, [&](uint32_t begin, uint32_t end) {
      const auto row = static_cast<uint32_t>(sums.uses.keys[begin] - shard.rows_before);
      const int64_t slot = summed.rows == nullptr ? row : begin - summed.first_id;
      float* gradient = summed.gradients + slot * shard.dim;
      for (Columns columns(group, shard.dim); columns.any_in_row(); columns.advance()) {
        Quad sum = sums.of_run(group, begin, end, columns);
        if (summed.accumulates) sum.add(columns.load(gradient), 1);
        columns.store(sum, gradient);
      }
      if (group.member > 0) return;
      summed.marks[slot] = 1;
      if (summed.rows != nullptr) summed.rows[slot] = row;
    });
  }
}

template <class Rule>
struct SlotRun {
  const Shard& shard;
  const SummedRows& summed;
  const Group& group;
  int64_t slot;
  Row row = shard.find(summed.row_of(slot));
  Precision precision = shard.precision;
  int head = 0;

  static constexpr bool kWholeQuads = false;
  __device__ static Columns of_state(Columns columns) { return columns; }
  __device__ bool is_slice() const { return shard.dim < shard.table_dim; }
  __device__ float whole_sum(int index) const {
    return summed.sums.total(slot * Rule::kSums + index);
  }
  __device__ float whole_square() const { return summed.squares.total(slot); }

  __device__ Elements<Rule> load(Columns columns) const {
    Elements<Rule> elements;
    elements.weights = StoredQuad::load(precision, row.weights, columns).widen(precision, columns);
    for (int s = 0; s < Rule::kElementStates; ++s)
      elements.states[s] = columns.load(row.state + s * shard.dim);
    elements.gradient = columns.load(summed.gradients + slot * shard.dim);
    return elements;
  }

  __device__ static bool has_more(Columns& columns) {
    columns.advance();
    return columns.any_in_row();
  }
};

template <class Rule>
__device__ void share_sums(const StepScalars& scalars, const SlotRun<Rule>& run) {
  const Columns columns(run.group, run.shard.dim);
  float sums[Rule::kSums + 1] = {};
  add_up_terms(scalars, run, run.load(columns), columns, sums);
  for (int s = 0; s < Rule::kSums && run.group.member == 0; ++s)
    run.summed.sums.own_share(run.slot * Rule::kSums + s) = sums[s];
}

// It works out the new weights, and stores nothing of the row.
template <class Rule>
__device__ void share_square(const StepScalars& scalars, const SlotRun<Rule>& run) {
  const Shard& shard = run.shard;
  float means[Rule::kSums + 1] = {};
  for (int s = 0; s < Rule::kSums; ++s)
    means[s] = run.whole_sum(s) / static_cast<float>(shard.table_dim);
  float row_state[Rule::kRowStates + 1] = {};
  for (int s = 0; s < Rule::kRowStates; ++s)
    row_state[s] = run.row.state[Rule::kElementStates * shard.dim + s];
  const RowRates rates = Rule::row_rates(scalars, means, row_state);
  const Factor keep = shard.stamped() ? shard.clock->decay.in_update(*run.row.stamp) : scalars.keep;
  Spread spread;
  for (Columns columns(run.group, shard.dim); columns.any_in_row(); columns.advance())
    spread.add(run.load(columns).update(scalars, rates, keep).weights, columns);
  const float square = run.group.sum(spread.squares);
  if (run.group.member == 0) run.summed.squares.own_share(run.slot) = square;
}

template <class Rule>
__device__ void update_slot(const StepScalars& scalars, const SlotRun<Rule>& run) {
  const Shard& shard = run.shard;
  Use<Rule> use{.index = run.summed.row_of(run.slot)};
  run.group.wait();  // until all have found the row, whose slot in the cache the head marks
  if (run.group.member == run.head) look_up_head<Rule, false>(shard, use);
  update_row(shard, scalars, run, use, shard.noise(use.index, shard.clock->step));
}

template <class Rule>
TBE_KERNEL pass_over_slots(LookupBatch work, RowPass pass, OptimizerType type) {
  for (int s = blockIdx.y; s < work.shard_count; s += gridDim.y) {
    if (work.shards[s].optimizer != type || !takes_part(work.summed[s], pass)) continue;
    const Shard& shard = shared_copy(work.shards[s]);
    const SummedRows& summed = shared_copy(work.summed[s]);
    const StepScalars& scalars = shared_copy(shard.clock->scalars);
    if (scalars.frozen()) continue;
    const Group group(group_size_for_row(shard.dim));
    uint32_t rows = 0;
    for (int64_t slot = group.first; slot < summed.slots; slot += group.stride) {
      if (summed.marks[slot] == 0) continue;
      const SlotRun<Rule> run{shard, summed, group, slot};
      if (pass == RowPass::kSums) share_sums(scalars, run);
      if (pass == RowPass::kSquares) share_square(scalars, run);
      if (pass == RowPass::kUpdate) update_slot(scalars, run);
      rows += group.member == run.head ? 1 : 0;
    }
    if (pass == RowPass::kUpdate) count_updated_rows(shard, rows);
  }
}

TBE_KERNEL square_slots(LookupBatch work, ExactSum* squares) {
  for (int s = blockIdx.y; s < work.shard_count; s += gridDim.y) {
    const SummedRows& summed = work.summed[s];
    const int dim = work.shards[s].dim;
    const Group group(group_size_for_row(dim));
    for (int64_t slot = group.first; slot < summed.slots; slot += group.stride) {
      if (summed.marks[slot] == 0) continue;
      add_square(group, dim, squares[s],
                 [&](Columns columns) { return columns.load(summed.gradients + slot * dim); });
    }
  }
}

Grid grid_of_slots(const SummedBatch& batch) {
  return {batch.most_slots * group_size_for_row(batch.work.most_dim), batch.work.shard_count};
}

}  // namespace

void fill_slots(const Queue& queue, const LookupBatch& work, const GradientSums& sums) {
  launch(queue, {work.most_ids * group_size_for_row(work.most_dim), work.block_count},
         fill_each_slot, work, sums);
}

void CudaKernels::pass_over(const SummedBatch& batch, RowPass pass) {
  if (batch.most_slots == 0) return;
  for_rules(batch.work, [&]<class Rule>(OptimizerType type, Rule) {
    launch(device_.queue(), grid_of_slots(batch), pass_over_slots<Rule>, batch.work, pass, type);
  });
}

void CudaKernels::add_squares(const SummedBatch& batch, ExactSum* sums) {
  if (batch.most_slots > 0)
    launch(device_.queue(), grid_of_slots(batch), square_slots, batch.work, sums);
}

}  // namespace tbe::cuda
