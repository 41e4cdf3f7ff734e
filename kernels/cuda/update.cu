// Backward on the owner: a group drives an optimizer's rule over a distinct row, once.
//
// A group takes a *stretch* of the sorted uses, one for each member, and updates the rows whose
// runs start there. The member at a run's start is its *head*, and looks after what the row has one
// of. So the members wait for those small reads together, and a row waits only for its vectors.

#include "kernels/cuda/gradient_sums.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/update_row.h"

namespace tbe::cuda {
namespace {

// Whether a whole window of `size` uses covers the place `at`. If so, `first` is its first use.
__device__ bool find_window(const SortedUses& uses, int64_t at, int64_t size, int64_t& first) {
  const uint32_t key = __ldg(uses.keys + at);
  const auto in_run = [&](int64_t place) {
    return place >= 0 && place < uses.count && __ldg(uses.keys + place) == key;
  };
  if (!in_run(at - size / 2) && !in_run(at + size / 2)) return false;
  int64_t reach = size;
  while (in_run(at - reach)) reach *= 8;
  const int64_t run =
      first_not(reach < at ? at - reach : 0, at, [&](int64_t place) { return !in_run(place); });
  first = at - ((at - run) & (size - 1));
  return in_run(first + size - 1);
}

// A block stands for the windows whose numbers come from the places of its ids.
template <bool kWhole>
TBE_KERNEL sum_windows(LookupBatch work, GradientSums sums, int level) {
  const int bits = kWindowBits * level;
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = work.blocks[b];
    const int dim = work.shards[block.shard].dim;
    const Group group(group_size_for_row(dim));
    for (int64_t window = GradientSums::window_at(level, block.first_id) + group.first;
         window << bits < block.first_id + block.ids; window += group.stride) {
      int64_t first = 0;
      if (!find_window(sums.uses, window << bits, 1 << bits, first)) continue;
      for (Columns columns(group, dim, kWhole); columns.any_in_row(); columns.advance()) {
        Quad sum;
        sums.add<2 * kInFlight>(group, level - 1, first, kWindow, columns, sum);
        columns.store(sum, sums.of_window(level, window));
      }
    }
  }
}

TBE_KERNEL square_rows(LookupBatch work, GradientSums sums, ExactSum* squares) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = work.blocks[b];
    const int dim = work.shards[block.shard].dim;
    const Group group(group_size_for_row(dim));
    sums.for_runs(block, group, [&](uint32_t begin, uint32_t end) {
      add_square(group, dim, squares[block.shard],
                 [&](Columns columns) { return sums.of_run(group, begin, end, columns); });
    });
  }
}

// The fewer cases a kernel has, the fewer registers it needs, and the more rows are on their way.
// Short rows have whole quads, and at most one for each thread of a warp.
enum class Rows { kPlainAndShort, kShort, kAny };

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

  static constexpr bool kWholeQuads = kRows != Rows::kAny;
  __device__ static constexpr bool is_slice() { return false; }
  __device__ static float whole_sum(int /*index*/) { return 0; }
  __device__ static float whole_square() { return 0; }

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
  count_updated_rows(shard, rows);
}

// Where every row takes a whole warp, the group's size is a constant and shuffles are cheaper.
template <class Rule, Rows kRows, bool kWarps>
TBE_KERNEL update_rows(LookupBatch work, GradientSums sums, OptimizerType type) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const int32_t s = work.blocks[b].shard;
    if (int64_t{blockIdx.x} * kThreads >= work.blocks[b].ids || work.shards[s].optimizer != type ||
        (work.summed != nullptr && work.summed[s].slots > 0))
      continue;
    const Block& block = shared_copy(work.blocks[b]);
    const Shard& shard = shared_copy(work.shards[block.shard]);
    const StepScalars& scalars = shared_copy(shard.clock->scalars);
    if (scalars.frozen()) continue;
    update_block<Rule, kRows>(sums, block, shard, scalars,
                              Group(kWarps ? kWarp : group_size_for_row(shard.dim)));
  }
}

template <class Rule>
auto update_kernel(const LookupBatch& work, bool whole_quads) {
  if (work.most_dim > kQuad * kWarp || !whole_quads) return update_rows<Rule, Rows::kAny, false>;
  const bool warps = group_size_for_row(work.least_dim) == kWarp;
  if (work.plain) {
    return warps ? update_rows<Rule, Rows::kPlainAndShort, true>
                 : update_rows<Rule, Rows::kPlainAndShort, false>;
  }
  return warps ? update_rows<Rule, Rows::kShort, true> : update_rows<Rule, Rows::kShort, false>;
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

void Updater::sum_rows(const Queue& queue, const LookupBatch& work, const float* gradient,
                       const float* exchange) {
  if (work.ids > 0) fill_slots(queue, work, prepare_sums(queue, work, gradient, exchange));
}

void Updater::update(const Queue& queue, const Optimizers& optimizers, const LookupBatch& work,
                     const float* gradient, const float* exchange) {
  advance_clocks(queue, optimizers);
  if (work.ids == 0) return;
  const GradientSums sums = prepare_sums(queue, work, gradient, exchange);
  const bool whole = in_whole_quads(work, gradient);
  if (work.summed != nullptr) fill_slots(queue, work, sums);
  for_rules(work, [&]<class Rule>(OptimizerType type, Rule) {
    launch(queue, {work.most_ids, work.block_count}, update_kernel<Rule>(work, whole), work, sums,
           type);
  });
}

}  // namespace tbe::cuda
