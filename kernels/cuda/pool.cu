// Forward on the owner: one launch for all tables, in which a group adds up the rows of a piece.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/stored_quads.h"

namespace tbe::cuda {
namespace {

template <Precision kPrecision, bool kPlain, bool kWide>
__device__ Quad sum_rows(const Block& block, const Shard& shard, int64_t piece, Columns columns) {
  Quad sum;
  for (uint32_t at = __ldg(block.offsets + piece), end = __ldg(block.offsets + piece + 1); at < end;
       at += kInFlight) {
    uint32_t index[kInFlight];
    Row rows[kInFlight];
    StoredQuad quads[kInFlight];
    float factors[kInFlight];
    for (int i = 0; i < kInFlight; ++i) index[i] = at + i < end ? __ldg(block.rows + at + i) : 0;
    for (int i = 0; i < kInFlight; ++i)
      rows[i] = kPlain ? shard.home(index[i]) : shard.find(index[i]);
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i < end) quads[i] = StoredQuad::load<kWide>(kPrecision, rows[i].weights, columns);
      factors[i] = at + i < end ? block.weight(at + i) : 0;
    }
    // Only the difference needs a double: a lookup's rounding is not stored, so it cannot add up.
    for (int i = 0; i < kInFlight && shard.stamped(); ++i) {
      const DecayClock& clock = shard.clock->decay;
      const auto owed =
          static_cast<float>(clock.owed(clock.now, at + i < end ? __ldg(rows[i].stamp) : 0));
      factors[i] *= fmaxf(expf(owed), static_cast<float>(clock.lower_bound));
    }
    for (int i = 0; i < kInFlight; ++i) sum.add(quads[i].widen(kPrecision, columns), factors[i]);
  }
  return sum;
}

template <Precision kPrecision, bool kPlain>
__device__ void pool_block(const Block& block, const Shard& shard, float* vectors) {
  const Group group(group_size_for_row(shard.dim));
  for (int64_t piece = group.first; piece < block.pieces; piece += group.stride) {
    for (Columns columns(group, shard.dim); columns.in_row(); columns.advance()) {
      const Quad sum = shard.dim % kQuad == 0
                           ? sum_rows<kPrecision, kPlain, true>(block, shard, piece, columns)
                           : sum_rows<kPrecision, kPlain, false>(block, shard, piece, columns);
      columns.store(sum.times(block.scale(piece)), vectors + piece * block.stride);
    }
  }
}

template <bool kPlain>
TBE_KERNEL pool_pieces(Work work, float* output, float* exchange) {
  using enum Precision;
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const Shard shard = work.shards[block.shard];
    float* vectors = (block.direct ? output : exchange) + block.vectors;
    const Precision precision = kPlain ? kFp32 : shard.precision;
    if (precision == kFp32) pool_block<kFp32, kPlain>(block, shard, vectors);
    if (precision == kFp16) pool_block<kFp16, false>(block, shard, vectors);
    if (precision == kBf16) pool_block<kBf16, false>(block, shard, vectors);
    if (precision == kInt8) pool_block<kInt8, false>(block, shard, vectors);
  }
}

}  // namespace

void pool(const Queue& queue, const Work& work, float* output, float* exchange) {
  if (work.pieces == 0) return;
  launch(queue, {work.most_pieces * group_size_for_row(work.most_dim), work.block_count},
         work.plain ? pool_pieces<true> : pool_pieces<false>, work, output, exchange);
}

}  // namespace tbe::cuda
