#include "kernels/cuda/sort.h"

#include <bit>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

constexpr int kIdsOfThread = 4;

struct Unsorted {
  uint32_t* keys;
  uint32_t* pieces;
  int64_t count;
  PieceGradient* gradients;
};

// The host's figure is only a bound where a graph replays.
__device__ int64_t true_ids(const LookupBatch& work) {
  const Block& last = work.blocks[work.block_count - 1];
  return last.first_id + last.ids;
}

TBE_KERNEL
list_uses(LookupBatch work, const float* gradient, const float* exchange, Unsorted out) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const auto first_key = static_cast<uint32_t>(work.shards[block.shard].rows_before);
    const float* vectors = (block.direct ? gradient : exchange) + block.vectors;
    const Group group(group_size(block.ids, block.pieces * kIdsOfThread));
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

// How one sort divides its memory.
struct Arrays {
  uint32_t count;
  int key_bits;
  Pairs uses;
  Pairs spare;

  static int64_t padded(const LookupBatch& work) { return (work.ids / 64 + 1) * 64; }
  static int64_t words(const LookupBatch& work) { return 4 * padded(work); }

  Arrays(const LookupBatch& work, uint32_t* memory)
      : count(static_cast<uint32_t>(work.ids + 1)),
        key_bits(static_cast<int>(std::bit_width(static_cast<uint64_t>(work.rows)))),
        uses{memory, memory + padded(work)},
        spare{memory + 2 * padded(work), memory + 3 * padded(work)} {}

  size_t sort(const Queue& queue, Scratch scratch) {
    return sort_pairs(queue, scratch, uses, spare, count, key_bits);
  }
};

}  // namespace

void Sorter::reserve(const Queue& queue, const LookupBatch& work) {
  scratch_.reserve(Arrays(work, words_.reserve(Arrays::words(work))).sort(queue, {}));
  gradients_.reserve(work.weighted ? work.ids : work.pieces);
}

SortedUses Sorter::sort(const Queue& queue, const LookupBatch& work, const float* gradient,
                        const float* exchange) {
  Arrays arrays(work, words_.data());
  const int64_t threads =
      std::clamp(work.most_ids / kIdsOfThread, work.most_pieces, work.most_pieces * kWarp);
  launch(queue, {threads, work.block_count}, list_uses, work, gradient, exchange,
         Unsorted{arrays.uses.keys, arrays.uses.values, arrays.count, gradients_.data()});
  arrays.sort(queue, {scratch_.data(), scratch_.size()});
  return {arrays.uses.keys, arrays.uses.values, arrays.count, gradients_.data()};
}

}  // namespace tbe::cuda
