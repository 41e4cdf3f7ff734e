// Backward on the owner: a group drives an optimizer's rule over a distinct row, once.

#include "kernels/cuda/gradient_sums.h"
#include "kernels/cuda/kernels.h"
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
      scalar::add_terms_at<Rule>(scalars, gradient.at[i], weights.at[i], state, 1, sums);
    }
  }

  // Returns the sum of the new weights' squares.
  __device__ float update(const StepScalars& scalars, RowRates rates, Factor keep) {
    float squares = 0;
    for (int i = 0; i < kQuad; ++i) {
      float state[Rule::kElementStates + 1];
      for (int s = 0; s < Rule::kElementStates; ++s) state[s] = states[s].at[i];
      weights.at[i] =
          scalar::update_element<Rule>(scalars, rates, keep, gradient.at[i], weights.at[i], state);
      for (int s = 0; s < Rule::kElementStates; ++s) states[s].at[i] = state[s];
      squares += weights.at[i] * weights.at[i];
    }
    return squares;
  }
};

template <class Rule>
struct Row {
  float* weights;
  float* state;
  /// Its uses.
  uint32_t begin;
  uint32_t end;

  // The row is asked for first, so that it arrives while the gradients are added up.
  __device__ Elements<Rule> load(const GradientSums& sums, Columns columns) const {
    Elements<Rule> elements;
    elements.weights = columns.load(weights);
    for (int s = 0; s < Rule::kElementStates; ++s)
      elements.states[s] = columns.load(state + s * columns.dim);
    elements.gradient = sums.of_run(begin, end, columns);
    return elements;
  }

  __device__ void store(const Elements<Rule>& elements, Columns columns) const {
    columns.store(elements.weights, weights);
    for (int s = 0; s < Rule::kElementStates; ++s)
      columns.store(elements.states[s], state + s * columns.dim);
  }
};

// The first 128 columns stay in registers. If a rule has sums, it reads any others twice. Only the
// group's leader touches what the row has one of.
template <class Rule, bool kLongRows>
__device__ void update_row(const GradientSums& sums, const Shard& shard, const Group& group,
                           uint32_t run) {
  const int64_t index = sums.uses.run_keys[run] - shard.rows_before;
  const Row<Rule> row{shard.weights + index * shard.dim, shard.state + index * shard.state_width,
                      sums.uses.run_starts[run], sums.uses.run_starts[run + 1]};
  const bool leads = group.member == 0;
  const double stamp = leads && shard.stamps != nullptr ? shard.stamps[index] : 0;
  float* stored_state = row.state + Rule::kElementStates * shard.dim;
  float row_state[Rule::kRowStates + 1] = {};
  for (int s = 0; s < Rule::kRowStates && leads; ++s) row_state[s] = stored_state[s];
  Columns columns(group, shard.dim);
  Elements<Rule> elements = row.load(sums, columns);

  const StepScalars scalars = shard.clock->scalars;
  float means[Rule::kSums + 1] = {};
  if constexpr (Rule::kSums > 0) {
    elements.add_terms(scalars, means);
    for (Columns more = columns; more.advance(), kLongRows && more.in_row();)
      row.load(sums, more).add_terms(scalars, means);
    for (int s = 0; s < Rule::kSums; ++s)
      means[s] = group.sum(means[s]) / static_cast<float>(shard.dim);
  }
  RowRates rates = Rule::row_rates(scalars, means, row_state);
  if constexpr (Rule::kRowStates > 0)
    rates = {group.from_leader(rates.first), group.from_leader(rates.second)};
  for (int s = 0; s < Rule::kRowStates && leads; ++s) stored_state[s] = row_state[s];

  Factor keep = scalars.keep;
  if (shard.stamps != nullptr) {
    if (leads) {
      keep = shard.clock->decay.in_update(stamp);
      shard.stamps[index] = shard.clock->decay.now;
    }
    keep = {group.from_leader(keep.high), group.from_leader(keep.low)};
  }
  float squares = 0;
  do {
    squares += elements.update(scalars, rates, keep);
    row.store(elements, columns);
    columns.advance();
    if (kLongRows && columns.in_row()) elements = row.load(sums, columns);
  } while (kLongRows && columns.in_row());

  const float factor = scalars.max_norm > 0 ? shrink_to_norm(scalars, group.sum(squares)) : 1;
  for (Columns own(group, shard.dim); factor != 1 && own.in_row(); own.advance())
    own.store(own.load(row.weights).times(factor), row.weights);
}

// Without rows of more than 128 columns it needs fewer registers, so more rows are on their way.
template <class Rule, bool kLongRows>
TBE_KERNEL update_rows(Work work, GradientSums sums) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Shard shard = work.shards[work.blocks[b].shard];
    if (shard.clock->scalars.frozen()) continue;
    const Group group(group_size_for_row(shard.dim));
    const uint32_t end = sums.uses.first_runs[b + 1];
    for (uint32_t run = sums.uses.first_runs[b] + group.first; run < end; run += group.stride) {
      update_row<Rule, kLongRows>(sums, shard, group, run);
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
           work.most_dim > kQuad * kWarp ? update_rows<Rule, true> : update_rows<Rule, false>, work,
           sums);
  });
}

}  // namespace tbe::cuda
