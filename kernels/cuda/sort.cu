#include "kernels/cuda/sort.h"

#include <bit>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

struct Unsorted {
  uint32_t* keys;
  uint32_t* pieces;
  int64_t count;
  PieceGradient* gradients;
};

// The host's figure is only a bound where a graph replays.
__device__ int64_t true_ids(const Work& work) {
  const Block& last = work.blocks[work.block_count - 1];
  return last.first_id + last.ids;
}

TBE_KERNEL
list_uses(Work work, const float* gradient, const float* exchange, Unsorted out) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const auto first_key = static_cast<uint32_t>(work.shards[block.shard].rows_before);
    const float* vectors = (block.direct ? gradient : exchange) + block.vectors;
    const Group group(group_size(block.ids, block.pieces));
    for (int64_t p = group.first; p < block.pieces; p += group.stride) {
      const PieceGradient whole{vectors + p * block.stride, block.scale(p)};
      if (group.member == 0 && !work.weighted) out.gradients[block.first_piece + p] = whole;
      for (int64_t i = block.offsets[p] + group.member, end = block.offsets[p + 1]; i < end;
           i += group.size) {
        const int64_t use = block.first_id + i;
        out.keys[use] = first_key + block.rows[i];
        out.pieces[use] = static_cast<uint32_t>(work.weighted ? use : block.first_piece + p);
        if (work.weighted) out.gradients[use] = {whole.values, whole.scale * block.weight(i)};
      }
    }
  }
  const Group thread;
  const int64_t stride = thread.stride;
  for (int64_t i = true_ids(work) + blockIdx.y * stride + thread.first; i < out.count;
       i += gridDim.y * stride) {
    out.keys[i] = static_cast<uint32_t>(work.rows);
    out.pieces[i] = 0;
  }
}

TBE_KERNEL
find_first_runs(Work work, const uint32_t* run_starts, const uint32_t* run_count,
                uint32_t* first_runs) {
  const Group thread;
  for (int b = thread.first; b <= work.block_count; b += thread.stride) {
    const int64_t first_id = b < work.block_count ? work.blocks[b].first_id : true_ids(work);
    uint32_t low = 0;
    for (uint32_t high = *run_count; low < high;) {
      const uint32_t middle = low + (high - low) / 2;
      if (run_starts[middle] < first_id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    first_runs[b] = low;
  }
}

// How one sort divides its memory. The runs take the place of the spare pairs.
struct Arrays {
  uint32_t count;
  int key_bits;
  Pairs uses;
  Pairs spare;
  uint32_t* run_count;
  uint32_t* first_runs;

  static int64_t padded(const Work& work) { return (work.ids / 64 + 1) * 64; }
  static int64_t words(const Work& work) { return 4 * padded(work) + 2 + work.block_count; }

  Arrays(const Work& work, uint32_t* memory)
      : count(static_cast<uint32_t>(work.ids + 1)),
        key_bits(static_cast<int>(std::bit_width(static_cast<uint64_t>(work.rows)))),
        uses{memory, memory + padded(work)},
        spare{memory + 2 * padded(work), memory + 3 * padded(work)},
        run_count(memory + 4 * padded(work)),
        first_runs(run_count + 1) {}

  size_t sort_and_find_runs(const Queue& queue, Scratch scratch) {
    const size_t for_sort = sort_pairs(queue, scratch, uses, spare, count, key_bits);
    return std::max(for_sort, find_runs(queue, scratch, uses.keys, count, spare, run_count));
  }
};

}  // namespace

void Sorter::reserve(const Queue& queue, const Work& work) {
  scratch_.reserve(Arrays(work, words_.reserve(Arrays::words(work))).sort_and_find_runs(queue, {}));
  gradients_.reserve(work.weighted ? work.ids : work.pieces);
}

SortedUses Sorter::sort(const Queue& queue, const Work& work, const float* gradient,
                        const float* exchange) {
  Arrays arrays(work, words_.data());
  const int64_t threads = std::clamp(work.most_ids, work.most_pieces, work.most_pieces * kWarp);
  launch(queue, {threads, work.block_count}, list_uses, work, gradient, exchange,
         Unsorted{arrays.uses.keys, arrays.uses.values, arrays.count, gradients_.data()});
  arrays.sort_and_find_runs(queue, {scratch_.data(), scratch_.size()});
  launch(queue, {work.block_count + 1}, find_first_runs, work, arrays.spare.values,
         arrays.run_count, arrays.first_runs);
  return {.keys = arrays.uses.keys,
          .pieces = arrays.uses.values,
          .count = arrays.count,
          .gradients = gradients_.data(),
          .run_keys = arrays.spare.keys,
          .run_starts = arrays.spare.values,
          .first_runs = arrays.first_runs};
}

}  // namespace tbe::cuda
