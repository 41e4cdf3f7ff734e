// Forward on the owner: one launch for all tables, in which a group adds up the rows of a piece.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace tbe::cuda {
namespace {

template <bool kWide>
__device__ Quad sum_rows(const Shard& shard, const uint32_t* rows, int64_t length,
                         Columns columns) {
  Quad sum;
  for (; length > 0; length -= kInFlight, rows += kInFlight) {
    uint32_t row[kInFlight];
    Quad weights[kInFlight];
    float owed[kInFlight] = {};
    for (int i = 0; i < kInFlight; ++i) row[i] = i < length ? __ldg(rows + i) : 0;
    for (int i = 0; i < kInFlight; ++i) {
      if (i < length) weights[i] = columns.load<kWide>(shard.weights + int64_t{row[i]} * shard.dim);
    }
    if (shard.stamps == nullptr) {
      for (const Quad& quad : weights) sum.add(quad, 1);
      continue;
    }
    const DecayClock& clock = shard.clock->decay;
    // Only the difference needs a double: a lookup's rounding is not stored, so it cannot add up.
    for (int i = 0; i < kInFlight; ++i)
      owed[i] = static_cast<float>(clock.owed(clock.now, __ldg(shard.stamps + row[i])));
    for (int i = 0; i < kInFlight; ++i)
      sum.add(weights[i], fmaxf(expf(owed[i]), static_cast<float>(clock.lower_bound)));
  }
  return sum;
}

template <bool kWide>
__device__ void pool_block(const Block& block, const Shard& shard, float* vectors) {
  const Group group(group_size_for_row(shard.dim));
  for (int64_t piece = group.first; piece < block.pieces; piece += group.stride) {
    const uint32_t begin = __ldg(block.offsets + piece);
    const uint32_t length = __ldg(block.offsets + piece + 1) - begin;
    const float scale = block.mean && length > 1 ? 1 / static_cast<float>(length) : 1;
    for (Columns columns(group, shard.dim); columns.in_row(); columns.advance()) {
      const Quad sum = sum_rows<kWide>(shard, block.rows + begin, length, columns);
      columns.store(sum.times(scale), vectors + piece * block.stride);
    }
  }
}

TBE_KERNEL pool_pieces(Work work, float* output, float* exchange) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const Shard shard = work.shards[block.shard];
    float* vectors = (block.direct ? output : exchange) + block.vectors;
    shard.dim % kQuad == 0 ? pool_block<true>(block, shard, vectors)
                           : pool_block<false>(block, shard, vectors);
  }
}

}  // namespace

void pool(const Queue& queue, const Work& work, float* output, float* exchange) {
  if (work.pieces == 0) return;
  launch(queue, {work.most_pieces * group_size_for_row(work.most_dim), work.block_count},
         pool_pieces, work, output, exchange);
}

}  // namespace tbe::cuda
