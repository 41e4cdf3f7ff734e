// A group of threads drives an optimizer's rule over one row. For .cu files only.
//
// A *run* stands for the row and its gradient. It has the `group`, the `row` and its `precision`,
// and names the `head`, the member that looks after what the row has one of. It can `load` a quad
// and say whether it `has_more`. If it `is_slice`, it knows the sums over the whole row.
#pragma once

#include "kernels/cuda/stored_quads.h"
#include "kernels/summed_rows.h"
#include "optim/scalar_rules.h"

namespace tbe::cuda {

/// A quad of a row, with its summed gradient and its state.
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

/// What a member knows of its use and, if it is a head, of the row.
template <class Rule>
struct Use {
  PieceGradient gradient{};
  uint32_t index = 0;
  uint32_t slot = 0;
  float row_state[Rule::kRowStates + 1] = {};
  Factor keep{};
};

/// What must be known of all new weights before the first is stored.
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

/// Step 1 of a rule, over the columns that the shard has.
template <class Rule, class Run>
__device__ void add_up_terms(const StepScalars& scalars, const Run& run,
                             const Elements<Rule>& first, Columns columns, float* sums) {
  if constexpr (Rule::kSums > 0) {
    first.add_terms(scalars, sums);
    while (run.has_more(columns)) run.load(columns).add_terms(scalars, sums);
    for (int s = 0; s < Rule::kSums; ++s) sums[s] = run.group.sum(sums[s]);
  }
}

/// Steps 1 and 2 of a rule.
template <class Rule, class Run>
__device__ RowRates rates_of_row(const Shard& shard, const StepScalars& scalars, const Run& run,
                                 const Elements<Rule>& first, Columns columns, Use<Rule> use) {
  float means[Rule::kSums + 1] = {};
  if (!run.is_slice()) add_up_terms(scalars, run, first, columns, means);
  for (int s = 0; s < Rule::kSums; ++s)
    means[s] = (run.is_slice() ? run.whole_sum(s) : means[s]) / static_cast<float>(shard.table_dim);
  for (int s = 0; s < Rule::kRowStates; ++s)
    use.row_state[s] = run.group.from(run.head, use.row_state[s]);
  const RowRates rates = Rule::row_rates(scalars, means, use.row_state);
  for (int s = 0; s < Rule::kRowStates && run.group.member == run.head; ++s)
    run.row.state[Rule::kElementStates * columns.dim + s] = use.row_state[s];
  return rates;
}

/// The first 128 columns stay in registers. Any others are worked out again for a rule's sums, and
/// for `max_norm` or the levels of int8.
template <class Rule, class Run>
__device__ void update_row(const Shard& shard, const StepScalars& scalars, const Run& run,
                           const Use<Rule>& use, Noise noise) {
  const Group& group = run.group;
  Columns columns(group, shard.dim, Run::kWholeQuads);
  Elements<Rule> elements = run.load(columns);
  const RowRates rates = rates_of_row(shard, scalars, run, elements, columns, use);
  const Factor keep = group.from(run.head, use.keep);
  elements.update(scalars, rates, keep);

  const bool bytes = run.precision == Precision::kInt8;
  Rounding rounding{run.precision, noise, {}};
  float factor = 1;
  if (bytes || scalars.max_norm > 0) {
    Spread spread;
    spread.add(elements.weights, columns);
    for (Columns more = columns; !run.is_slice() && run.has_more(more);)
      spread.add(run.load(more).update(scalars, rates, keep).weights, more);
    if (scalars.max_norm > 0)
      factor =
          shrink_to_norm(scalars, run.is_slice() ? run.whole_square() : group.sum(spread.squares));
    if (bytes) rounding.levels = spread.range_over(group).levels(factor);
  }
  while (true) {
    rounding.store(elements.weights.times(factor), run.row.weights, columns);
    for (int s = 0; s < Rule::kElementStates; ++s)
      run.of_state(columns).store(elements.states[s], run.row.state + s * shard.dim);
    if (!run.has_more(columns)) break;
    elements = run.load(columns).update(scalars, rates, keep);
  }
  if (bytes) group.wait();  // until all have read the old levels
  if (bytes && group.member == 0)
    *reinterpret_cast<QuantParams*>(run.row.weights) = rounding.levels;
}

/// Also stamps the row, and marks it as written.
template <class Rule, bool kPlain>
__device__ void look_up_head(const Shard& shard, Use<Rule>& use) {
  use.slot = kPlain ? 0 : shard.slot_of(use.index);
  const Row row = shard.find(use.index, use.slot);
  for (int s = 0; s < Rule::kRowStates; ++s)
    use.row_state[s] = row.state[Rule::kElementStates * shard.dim + s];
  use.keep = shard.clock->scalars.keep;
  if (shard.stamped()) {
    use.keep = shard.clock->decay.in_update(*row.stamp);
    *row.stamp = shard.clock->decay.now;
  }
  shard.changed.set(use.index);
  if (!kPlain) shard.mark_in_cache(use.index);
}

/// Calls `use` with the rule of each optimizer that the work's shards have.
template <class Use>
void for_rules(const LookupBatch& work, const Use& use) {
  for (int bit = 0; work.optimizer_types >> bit != 0; ++bit) {
    const auto type = static_cast<OptimizerType>(bit);
    if ((work.optimizer_types & bit_of(type)) != 0)
      scalar::with_rule(type, [&](auto rule) { use(type, rule); });
  }
}

/// All threads of a warp call this together, each with the rows that it was the head of.
__device__ inline void count_updated_rows(const Shard& shard, uint32_t rows) {
  const Group warp(kWarp);
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    rows += warp.from(warp.member ^ distance, rows);
  if (warp.member == 0 && rows > 0 && shard.counts_rows)
    atomicAdd(&shard.tally->updated_rows, rows);
}

}  // namespace tbe::cuda
