// Backward on the owner: a group drives an optimizer's rule over a distinct row, once.
//
// A group takes a *stretch* of the sorted uses, one for each member, and updates the rows whose
// runs start there. The member at a run's start is its *head*, and looks after what the row has one
// of. So the members wait for those small reads together, and a row waits only for its vectors.

#include "kernels/cuda/gradient_sums.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/stored_quads.h"
#include "optim/scalar_rules.h"

namespace tbe::cuda {
namespace {

// A block stands for the windows that start at the places of its ids.
template <bool kWhole>
TBE_KERNEL sum_windows(LookupBatch work, GradientSums sums, int level) {
  const int bits = kWindowBits * level;
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = work.blocks[b];
    const int dim = work.shards[block.shard].dim;
    const Group group(group_size_for_row(dim));
    for (int64_t window = ((block.first_id + (1 << bits) - 1) >> bits) + group.first;
         window << bits < block.first_id + block.ids; window += group.stride) {
      const int64_t last = ((window + 1) << bits) - 1;
      if (last >= sums.uses.count || sums.uses.keys[window << bits] != sums.uses.keys[last])
        continue;
      for (Columns columns(group, dim, kWhole); columns.any_in_row(); columns.advance()) {
        Quad sum;
        sums.add<2 * kInFlight>(group, level - 1, window * kWindow, (window + 1) * kWindow, 0, 0,
                                columns, sum);
        columns.store(sum, sums.of_window(level, window));
      }
    }
  }
}

// The group of a run's first use takes the row.
TBE_KERNEL square_rows(LookupBatch work, GradientSums sums, ExactSum* squares) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = work.blocks[b];
    const int dim = work.shards[block.shard].dim;
    const Group group(group_size_for_row(dim));
    for (int64_t at = block.first_id + group.first; at < block.first_id + block.ids;
         at += group.stride) {
      const uint32_t key = sums.uses.keys[at];
      if (at > 0 && sums.uses.keys[at - 1] == key) continue;
      const uint32_t end = sums.end_of_run(group, key, at + 1);
      float square = 0;
      for (Columns columns(group, dim); columns.any_in_row(); columns.advance()) {
        const Quad sum = sums.of_run(group, at, end, columns);
        for (const float value : sum.at) square = fmaf(value, value, square);
      }
      const ExactSum::Term term = ExactSum::term_of(group.sum(square));
      if (group.member == 0) atomicAdd(&squares[block.shard].bins[term.bin], term.significand);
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

// The fewer cases a kernel has, the fewer registers it needs, and the more rows are on their way.
// Short rows have whole quads, and at most one for each thread of a warp.
enum class Rows { kPlainAndShort, kShort, kAny };

// What a member knows of its use and, if it is a head, of the row.
template <class Rule>
struct Use {
  PieceGradient gradient{};
  uint32_t index = 0;
  uint32_t slot = 0;
  float row_state[Rule::kRowStates + 1] = {};
  Factor keep{};
};

// A row and its uses, which are counted from the start of the stretch.
template <class Rule, Rows kRows>
struct Run {
  const GradientSums& sums;
  const Group& group;
  PieceGradient own;
  Row row;
  Precision precision;
  uint32_t stretch;
  int head;
  int end;
  /// The uses whose terms the members hold.
  int held;

  // A row's own state, or narrow weights in its record, may put the others off their alignment.
  __device__ static Columns of_state(Columns columns) {
    columns.whole = kRows == Rows::kPlainAndShort && Rule::kRowStates == 0;
    return columns;
  }

  // The row is asked for first, so that it arrives while the gradients are added up.
  __device__ Elements<Rule> load(Columns columns) const {
    Elements<Rule> elements;
    const StoredQuad stored = StoredQuad::load(precision, row.weights, columns);
    for (int s = 0; s < Rule::kElementStates; ++s)
      elements.states[s] = of_state(columns).load(row.state + s * columns.dim);
    if (end == head + 1) {
      elements.gradient.add(columns.load(group.from(head, own.values)),
                            group.from(head, own.scale));
    } else if (end <= held) {
      GradientSums::add_held(group, own, head, end, columns, elements.gradient);
    } else {
      elements.gradient = sums.of_run(group, stretch + head, stretch + end, columns);
    }
    elements.weights = stored.widen(precision, columns);
    return elements;
  }

  __device__ static bool has_more(Columns& columns) {
    columns.advance();
    return kRows == Rows::kAny && columns.any_in_row();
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

// Steps 1 and 2 of a rule.
template <class Rule, Rows kRows>
__device__ RowRates rates_of_row(const StepScalars& scalars, const Run<Rule, kRows>& run,
                                 const Elements<Rule>& first, Columns columns, Use<Rule> use) {
  float means[Rule::kSums + 1] = {};
  if constexpr (Rule::kSums > 0) {
    first.add_terms(scalars, means);
    while (run.has_more(columns)) run.load(columns).add_terms(scalars, means);
    for (int s = 0; s < Rule::kSums; ++s)
      means[s] = run.group.sum(means[s]) / static_cast<float>(columns.dim);
  }
  for (int s = 0; s < Rule::kRowStates; ++s)
    use.row_state[s] = run.group.from(run.head, use.row_state[s]);
  const RowRates rates = Rule::row_rates(scalars, means, use.row_state);
  for (int s = 0; s < Rule::kRowStates && run.group.member == run.head; ++s)
    run.row.state[Rule::kElementStates * columns.dim + s] = use.row_state[s];
  return rates;
}

// The first 128 columns stay in registers. Any others are worked out again for a rule's sums, and
// for `max_norm` or the levels of int8.
template <class Rule, Rows kRows>
__device__ void update_row(const Shard& shard, const StepScalars& scalars,
                           const Run<Rule, kRows>& run, const Use<Rule>& use, Noise noise) {
  const Group& group = run.group;
  Columns columns(group, shard.dim, kRows != Rows::kAny);
  Elements<Rule> elements = run.load(columns);
  const RowRates rates = rates_of_row(scalars, run, elements, columns, use);
  const Factor keep = group.from(run.head, use.keep);
  elements.update(scalars, rates, keep);

  const bool bytes = run.precision == Precision::kInt8;
  Rounding rounding{run.precision, noise, {}};
  float factor = 1;
  if (bytes || scalars.max_norm > 0) {
    Spread spread;
    spread.add(elements.weights, columns);
    for (Columns more = columns; run.has_more(more);)
      spread.add(run.load(more).update(scalars, rates, keep).weights, more);
    if (scalars.max_norm > 0) factor = shrink_to_norm(scalars, group.sum(spread.squares));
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

// Also stamps the row, and marks it as written.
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
  if (!kPlain) shard.mark_written(use.index);
}

__device__ void prefetch_to_l2([[maybe_unused]] const float* at) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
#endif
}

// Asks for the vectors of the row of member `head`, which takes no register.
template <class Rule>
__device__ void look_ahead(const Shard& shard, const Group& group, const Use<Rule>& use, int head) {
  const Row row = shard.home(group.from(head, use.index));
  const float* gradient = group.from(head, use.gradient.values);
  const Columns columns(group, shard.dim);
  if (!columns.in_row()) return;
  prefetch_to_l2(reinterpret_cast<const float*>(row.weights) + columns.first);
  prefetch_to_l2(gradient + columns.first);
  for (int s = 0; s < Rule::kElementStates; ++s)
    prefetch_to_l2(row.state + s * shard.dim + columns.first);
}

// Takes the uses from `stretch` up to `limit`. Returns whether this member was a head.
template <class Rule, Rows kRows>
__device__ bool update_stretch(const GradientSums& sums, const Shard& shard,
                               const StepScalars& scalars, const Group& group, uint32_t stretch,
                               uint32_t limit) {
  constexpr bool kPlain = kRows == Rows::kPlainAndShort;
  const uint32_t at = stretch + group.member;
  const bool present = at < limit;
  const uint32_t key = present ? __ldg(sums.uses.keys + at) : 0;
  const bool is_head = present && (at == 0 || __ldg(sums.uses.keys + at - 1) != key);
  unsigned heads = group.vote(is_head);
  if (heads == 0) return false;

  Use<Rule> use{.index = static_cast<uint32_t>(key - shard.rows_before)};
  if (present) use.gradient = sums.term(0, at);
  const auto count = static_cast<int>(limit - stretch);
  const auto last_end =
      static_cast<int>(sums.end_of_run(group, group.from(count - 1, key), limit) - stretch);
  if (is_head) look_up_head<Rule, kPlain>(shard, use);
  while (heads != 0) {
    const int head = __ffs(heads) - 1;
    heads &= heads - 1;
    const int end = heads != 0 ? __ffs(heads) - 1 : last_end;
    if (kPlain && heads != 0) look_ahead(shard, group, use, end);
    const uint32_t index = group.from(head, use.index);
    const Run<Rule, kRows> run{sums,
                               group,
                               use.gradient,
                               shard.find(index, kPlain ? 0 : group.from(head, use.slot)),
                               kPlain ? Precision::kFp32 : shard.precision,
                               stretch,
                               head,
                               end,
                               count};
    update_row(shard, scalars, run, use, kPlain ? Noise() : shard.noise(index, shard.clock->step));
  }
  return is_head;
}

template <class Rule, Rows kRows>
__device__ void update_block(const GradientSums& sums, const Block& block, const Shard& shard,
                             const StepScalars& scalars, const Group& group) {
  const auto limit = static_cast<uint32_t>(block.first_id + block.ids);
  uint32_t rows = 0;
  for (uint32_t stretch = block.first_id + group.first * group.size; stretch < limit;
       stretch += group.stride * group.size) {
    const uint32_t end = stretch + min(static_cast<int>(limit - stretch), group.size);
    rows += update_stretch<Rule, kRows>(sums, shard, scalars, group, stretch, end) ? 1 : 0;
  }
  const Group warp(kWarp);
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    rows += warp.from(warp.member ^ distance, rows);
  if (warp.member == 0 && rows > 0 && shard.tally != nullptr)
    atomicAdd(&shard.tally->updated_rows, rows);
}

template <class Rule, Rows kRows>
TBE_KERNEL update_rows(LookupBatch work, GradientSums sums) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    if (int64_t{blockIdx.x} * kThreads >= work.blocks[b].ids) continue;
    const Block& block = shared_copy(work.blocks[b]);
    const Shard& shard = shared_copy(work.shards[block.shard]);
    const StepScalars& scalars = shared_copy(shard.clock->scalars);
    if (scalars.frozen()) continue;
    // Shuffles are cheaper where the group's size is a constant.
    if (const int size = group_size_for_row(shard.dim); kRows != Rows::kAny && size == kWarp) {
      update_block<Rule, kRows>(sums, block, shard, scalars, Group(kWarp));
    } else {
      update_block<Rule, kRows>(sums, block, shard, scalars, Group(size));
    }
  }
}

int64_t window_stride(const LookupBatch& work) {
  return (work.most_dim + kQuad - 1) / kQuad * kQuad;
}

}  // namespace

void Updater::reserve(const Queue& queue, const LookupBatch& work) {
  sorter_.reserve(queue, work);
  partial_sums_.reserve(GradientSums::windows_below(kLevels + 1, work.ids + 1) *
                        window_stride(work));
}

GradientSums Updater::prepare_sums(const Queue& queue, const LookupBatch& work,
                                   const float* gradient, const float* exchange) {
  reserve(queue, work);
  const GradientSums sums{sorter_.sort(queue, work, gradient, exchange), partial_sums_.data(),
                          static_cast<int32_t>(window_stride(work))};
  const int64_t threads = work.most_ids * group_size_for_row(work.most_dim);
  const bool whole = in_whole_quads(work, gradient);
  for (int level = 1; level <= kLevels && work.ids >> (kWindowBits * level) > 0; ++level) {
    launch(queue, {threads >> (kWindowBits * level), work.block_count},
           whole ? sum_windows<true> : sum_windows<false>, work, sums, level);
  }
  return sums;
}

void Updater::add_squares(const Queue& queue, const LookupBatch& work, const float* gradient,
                          const float* exchange, ExactSum* squares) {
  if (work.ids == 0) return;
  launch(queue, {work.most_ids * group_size_for_row(work.most_dim), work.block_count}, square_rows,
         work, prepare_sums(queue, work, gradient, exchange), squares);
}

void Updater::update(const Queue& queue, const Optimizers& optimizers, const LookupBatch& work,
                     const float* gradient, const float* exchange) {
  advance_clocks(queue, optimizers);
  if (work.ids == 0) return;
  const GradientSums sums = prepare_sums(queue, work, gradient, exchange);
  const bool whole = in_whole_quads(work, gradient);
  scalar::with_rule(optimizers.type, [&]<class Rule>(Rule) {
    launch(queue, {work.most_ids, work.block_count},
           work.most_dim > kQuad * kWarp || !whole ? update_rows<Rule, Rows::kAny>
           : work.plain                            ? update_rows<Rule, Rows::kPlainAndShort>
                                                   : update_rows<Rule, Rows::kShort>,
           work, sums);
  });
}

}  // namespace tbe::cuda
