// Backward on the owner: a group drives an optimizer's rule over a distinct row, once.

#include "kernels/cuda/gradient_sums.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/stored_quads.h"
#include "optim/scalar_rules.h"

namespace tbe::cuda {
namespace {

// A block stands for the windows that start at the places of its ids.
TBE_KERNEL sum_windows(Work work, GradientSums sums, int level) {
  const int bits = kWindowBits * level;
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const int dim = work.shards[block.shard].dim;
    const Group group(group_size_for_row(dim));
    for (int64_t window = ((block.first_id + (1 << bits) - 1) >> bits) + group.first;
         window << bits < block.first_id + block.ids; window += group.stride) {
      const int64_t last = ((window + 1) << bits) - 1;
      if (last >= sums.uses.count || sums.uses.keys[window << bits] != sums.uses.keys[last])
        continue;
      for (Columns columns(group, dim); columns.in_row(); columns.advance()) {
        Quad sum;
        sums.add(level - 1, window * kWindow, (window + 1) * kWindow, 0, 0, columns, sum);
        columns.store(sum, sums.of_window(level, window));
      }
    }
  }
}

// A quad of a row, with its summed gradient and its state.
template <class Rule>
struct Elements {
  Quad weights;
  Quad states[Rule::kElementStates + 1];  // never of size zero
  Quad gradient;

  __device__ void add_terms(const StepScalars& scalars, float* sums) const {
    for (int i = 0; i < kQuad; ++i) {
      float state[Rule::kElementStates + 1] = {};
      for (int s = 0; s < Rule::kElementStates; ++s) state[s] = states[s].at[i];
      const float w = weights.at[i];
      Rule::add_terms(scalars, scalar::with_l2(scalars, gradient.at[i], w), w, state, sums);
    }
  }

  __device__ Elements& update(const StepScalars& scalars, RowRates rates, Factor keep) {
    for (int i = 0; i < kQuad; ++i) {
      float state[Rule::kElementStates + 1];
      for (int s = 0; s < Rule::kElementStates; ++s) state[s] = states[s].at[i];
      weights.at[i] =
          scalar::update_element<Rule>(scalars, rates, keep, gradient.at[i], weights.at[i], state);
      for (int s = 0; s < Rule::kElementStates; ++s) states[s].at[i] = state[s];
    }
    return *this;
  }
};

// A row and its uses.
template <class Rule>
struct Run {
  Row row;
  Precision precision;
  uint32_t begin;
  uint32_t end;

  // The row is asked for first, so that it arrives while the gradients are added up.
  __device__ Elements<Rule> load(const GradientSums& sums, Columns columns) const {
    Elements<Rule> elements;
    const StoredQuad stored = StoredQuad::load(precision, row.weights, columns);
    for (int s = 0; s < Rule::kElementStates; ++s)
      elements.states[s] = columns.load(row.state + s * columns.dim);
    elements.gradient = sums.of_run(begin, end, columns);
    elements.weights = stored.widen(precision, columns);
    return elements;
  }
};

// What must be known of all new weights before the first is stored.
struct Spread {
  float squares = 0;
  Range range;

  __device__ void add(const Quad& weights, Columns columns) {
    for (int i = 0; i < kQuad; ++i) {
      squares = fmaf(weights.at[i], weights.at[i], squares);
      if (columns.first + i < columns.dim) range.add({weights.at[i], weights.at[i]});
    }
  }

  __device__ Range range_over(const Group& group) {
    for (int distance = group.size / 2; distance > 0; distance /= 2)
      range.add({group.from_partner(range.least, distance),
                 group.from_partner(range.greatest, distance)});
    return range;
  }
};

// The fewer cases a kernel has, the fewer registers it needs, and the more rows are on their way.
enum class Rows { kPlainAndShort, kShort, kAny };

// Steps 1 and 2 of a rule. Only the group's leader touches what the row has one of.
template <class Rule, Rows kRows>
__device__ RowRates rates_of_row(const GradientSums& sums, const StepScalars& scalars,
                                 const Group& group, const Run<Rule>& run,
                                 const Elements<Rule>& first, Columns columns, float* row_state) {
  float means[Rule::kSums + 1] = {};
  if constexpr (Rule::kSums > 0) {
    first.add_terms(scalars, means);
    while (columns.advance(), kRows == Rows::kAny && columns.in_row())
      run.load(sums, columns).add_terms(scalars, means);
    for (int s = 0; s < Rule::kSums; ++s)
      means[s] = group.sum(means[s]) / static_cast<float>(columns.dim);
  }
  RowRates rates = Rule::row_rates(scalars, means, row_state);
  for (int s = 0; s < Rule::kRowStates && group.member == 0; ++s)
    run.row.state[Rule::kElementStates * columns.dim + s] = row_state[s];
  if constexpr (Rule::kRowStates > 0)
    rates = {group.from_leader(rates.first), group.from_leader(rates.second)};
  return rates;
}

// The first 128 columns stay in registers. Any others are worked out again for a rule's sums, and
// for `max_norm` or the levels of int8.
template <class Rule, Rows kRows>
__device__ void update_row(const GradientSums& sums, const Shard& shard, const Group& group,
                           uint32_t number) {
  constexpr bool kPlain = kRows == Rows::kPlainAndShort;
  const int64_t index = sums.uses.run_keys[number] - shard.rows_before;
  const Run<Rule> run{kPlain ? shard.home(index) : shard.find(index),
                      kPlain ? Precision::kFp32 : shard.precision, sums.uses.run_starts[number],
                      sums.uses.run_starts[number + 1]};
  const bool leads = group.member == 0;
  const double stamp = leads && shard.stamped() ? *run.row.stamp : 0;
  float row_state[Rule::kRowStates + 1] = {};
  for (int s = 0; s < Rule::kRowStates && leads; ++s)
    row_state[s] = run.row.state[Rule::kElementStates * shard.dim + s];
  Columns columns(group, shard.dim);
  Elements<Rule> elements = run.load(sums, columns);

  const StepScalars scalars = shard.clock->scalars;
  const RowRates rates =
      rates_of_row<Rule, kRows>(sums, scalars, group, run, elements, columns, row_state);
  Factor keep = scalars.keep;
  if (shard.stamped()) {
    if (leads) {
      keep = shard.clock->decay.in_update(stamp);
      *run.row.stamp = shard.clock->decay.now;
    }
    keep = {group.from_leader(keep.high), group.from_leader(keep.low)};
  }
  elements.update(scalars, rates, keep);

  const bool bytes = run.precision == Precision::kInt8;
  Rounding rounding{run.precision, kPlain ? Noise() : shard.noise(index, shard.clock->step), {}};
  float factor = 1;
  if (bytes || scalars.max_norm > 0) {
    Spread spread;
    spread.add(elements.weights, columns);
    for (Columns more = columns; more.advance(), kRows == Rows::kAny && more.in_row();)
      spread.add(run.load(sums, more).update(scalars, rates, keep).weights, more);
    if (scalars.max_norm > 0) factor = shrink_to_norm(scalars, group.sum(spread.squares));
    if (bytes) rounding.levels = spread.range_over(group).levels(factor);
  }
  while (true) {
    rounding.store(elements.weights.times(factor), run.row.weights, columns);
    for (int s = 0; s < Rule::kElementStates; ++s)
      columns.store(elements.states[s], run.row.state + s * shard.dim);
    if (columns.advance(); kRows != Rows::kAny || !columns.in_row()) break;
    elements = run.load(sums, columns).update(scalars, rates, keep);
  }
  if (bytes) group.wait();  // until all have read the old levels
  if (bytes && leads) *reinterpret_cast<Levels*>(run.row.weights) = rounding.levels;
  if (!kPlain && leads) shard.mark_written(index);
}

template <class Rule, Rows kRows>
TBE_KERNEL update_rows(Work work, GradientSums sums) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Shard shard = work.shards[work.blocks[b].shard];
    if (shard.clock->scalars.frozen()) continue;
    const Group group(group_size_for_row(shard.dim));
    const uint32_t end = sums.uses.first_runs[b + 1];
    for (uint32_t run = sums.uses.first_runs[b] + group.first; run < end; run += group.stride) {
      update_row<Rule, kRows>(sums, shard, group, run);
    }
  }
}

int64_t window_stride(const Work& work) { return (work.most_dim + kQuad - 1) / kQuad * kQuad; }

}  // namespace

void Updater::reserve(const Queue& queue, const Work& work) {
  sorter_.reserve(queue, work);
  partial_sums_.reserve(GradientSums::windows_below(kLevels + 1, work.ids + 1) *
                        window_stride(work));
}

void Updater::update(const Queue& queue, const Optimizers& optimizers, const Work& work,
                     const float* gradient, const float* exchange) {
  advance_clocks(queue, optimizers);
  if (work.ids == 0) return;
  reserve(queue, work);
  const GradientSums sums{sorter_.sort(queue, work, gradient, exchange), partial_sums_.data(),
                          static_cast<int32_t>(window_stride(work))};
  const int64_t threads = work.most_ids * group_size_for_row(work.most_dim);
  for (int level = 1; level <= kLevels && work.ids >> (kWindowBits * level) > 0; ++level) {
    launch(queue, {threads >> (kWindowBits * level), work.block_count}, sum_windows, work, sums,
           level);
  }
  scalar::with_rule(optimizers.type, [&]<class Rule>(Rule) {
    launch(queue, {threads, work.block_count},
           work.most_dim > kQuad * kWarp ? update_rows<Rule, Rows::kAny>
           : work.plain                  ? update_rows<Rule, Rows::kPlainAndShort>
                                         : update_rows<Rule, Rows::kShort>,
           work, sums);
  });
}

}  // namespace tbe::cuda
