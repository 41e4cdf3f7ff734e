// Forward on the owner: one launch for all tables, in which a group adds up the rows of a piece.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace tbe::cuda {
namespace {

template <bool kWide>
__device__ Quad sum_rows(const Block& block, const Shard& shard, int64_t piece, Columns columns) {
  Quad sum;
  for (uint32_t at = __ldg(block.offsets + piece), end = __ldg(block.offsets + piece + 1); at < end;
       at += kInFlight) {
    uint32_t row[kInFlight];
    Quad quads[kInFlight];
    float factors[kInFlight];
    for (int i = 0; i < kInFlight; ++i) row[i] = at + i < end ? __ldg(block.rows + at + i) : 0;
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i < end) quads[i] = columns.load<kWide>(shard.weights + int64_t{row[i]} * shard.dim);
      factors[i] = at + i < end ? block.weight(at + i) : 0;
    }
    // Only the difference needs a double: a lookup's rounding is not stored, so it cannot add up.
    for (int i = 0; i < kInFlight && shard.stamps != nullptr; ++i) {
      const DecayClock& clock = shard.clock->decay;
      const auto owed = static_cast<float>(clock.owed(clock.now, __ldg(shard.stamps + row[i])));
      factors[i] *= fmaxf(expf(owed), static_cast<float>(clock.lower_bound));
    }
    for (int i = 0; i < kInFlight; ++i) sum.add(quads[i], factors[i]);
  }
  return sum;
}

template <bool kWide>
__device__ void pool_block(const Block& block, const Shard& shard, float* vectors) {
  const Group group(group_size_for_row(shard.dim));
  for (int64_t piece = group.first; piece < block.pieces; piece += group.stride) {
    for (Columns columns(group, shard.dim); columns.in_row(); columns.advance()) {
      const Quad sum = sum_rows<kWide>(block, shard, piece, columns);
      columns.store(sum.times(block.scale(piece)), vectors + piece * block.stride);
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
