// The kernels that have a result for each id of a batch.

#include "kernels/cuda/stored_quads.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

TBE_KERNEL widen_each(const int32_t* from, int64_t* to, int64_t count) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) to[i] = from[i];
}

TBE_KERNEL dot_each_row(LookupBatch work, const float* gradient, const float* exchange,
                        float* results) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block block = work.blocks[b];
    const Shard shard = work.shards[block.shard];
    const float* vectors = (block.direct ? gradient : exchange) + block.vectors;
    const Group group(group_size_for_row(shard.dim));
    for (int64_t piece = group.first; piece < block.pieces; piece += group.stride) {
      for (uint32_t i = block.offsets[piece]; i < block.offsets[piece + 1]; ++i) {
        const Row row = shard.find(block.rows[i]);
        float dot = 0;
        for (Columns columns(group, shard.dim); columns.in_row(); columns.advance()) {
          const Quad g = columns.load(vectors + piece * block.stride);
          const Quad w = StoredQuad::load(shard.precision, row.weights, columns)
                             .widen(shard.precision, columns);
          for (int c = 0; c < kQuad; ++c) dot += g.at[c] * w.at[c];
        }
        dot = group.sum(dot);
        if (group.member == 0)
          results[block.first_result + i] = dot * block.scale(piece) * shard.pending_decay(row);
      }
    }
  }
}

TBE_KERNEL reorder_each(Reorder args) {
  for (int l = blockIdx.y; l < args.lane_count; l += gridDim.y) {
    const LaneOrder lane = args.lanes[l];
    const Group thread;
    for (int64_t i = thread.first; i < args.ids_of(lane); i += thread.stride) args.add(lane, i);
  }
}

}  // namespace

void CudaKernels::widen(const int32_t* from, int64_t* to, int64_t count) {
  if (count > 0) launch(device_.queue(Stream::kPrepare), {count}, widen_each, from, to, count);
}

void CudaKernels::weight_gradients(const LookupBatch& work, const float* gradient,
                                   const float* exchange, float* results) {
  if (work.ids == 0) return;
  launch(device_.queue(), {work.most_pieces * group_size_for_row(work.most_dim), work.block_count},
         dot_each_row, work, gradient, exchange, results);
}

void CudaKernels::reorder(const Reorder& args) {
  if (args.most_ids > 0)
    launch(device_.queue(), {args.most_ids, args.lane_count}, reorder_each, args);
}

}  // namespace tbe::cuda
