// On a bag's own rank: from its pieces to its output, and from its gradient to its pieces.

#include "kernels/cuda/quad.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

// A row of a feature's output, in the columns of one slice.
struct OutputRow {
  const Assembly& assembly;
  const Feature& feature;
  FeatureBatch part;
  int32_t lane;
  int32_t width;
  int64_t row;
  PieceList list;
  float scale;

  /// The offset of a piece's vector in the exchange buffer.
  __device__ int64_t vector_of(uint32_t index) const {
    const Piece piece = feature.sparse ? assembly.bags.pieces[list.first + index]
                                       : Piece{0, static_cast<int32_t>(row)};
    return assembly.lane_vectors[lane + piece.shard] + int64_t{piece.number} * width;
  }
};

/// Calls `move(row, columns)` for this thread's share of the rows that are not direct.
template <class Move>
__device__ void for_rows(const Assembly& assembly, const Move& move) {
  const Bags& bags = assembly.bags;
  for (int f = blockIdx.y; f < assembly.lanes.feature_count; f += gridDim.y) {
    const Feature feature = assembly.lanes.features[f];
    for (int32_t l = feature.first_lane; l < feature.first_lane + feature.slices && !feature.direct;
         ++l) {
      const Lane lane = assembly.lanes.lanes[l];
      FeatureBatch part = bags.features[f];
      part.first_value += lane.first_column;
      const Group group(group_size_for_row(lane.width));
      for (int64_t row = group.first; row < part.rows; row += group.stride) {
        const int64_t entry = part.first_entry + row;
        const OutputRow own{assembly,
                            feature,
                            part,
                            l,
                            lane.width,
                            row,
                            feature.sparse ? bags.lists[entry] : PieceList{0, 1},
                            feature.mean ? bags.scales[entry] : 1};
        for (Columns columns(group, lane.width); columns.in_row(); columns.advance())
          move(own, columns);
      }
    }
  }
}

TBE_KERNEL
combine_pieces(const __grid_constant__ Assembly assembly, const float* exchange, float* output) {
  for_rows(assembly, [&](const OutputRow& own, Columns columns) {
    Quad sum;
    for (uint32_t i = 0; i < own.list.count; ++i)
      sum.add(columns.load(exchange + own.vector_of(i)), own.scale);
    columns.store(sum, output + own.part.row_start(own.row));
  });
}

TBE_KERNEL
spread_gradients(const __grid_constant__ Assembly assembly, const float* gradient,
                 float* exchange) {
  for_rows(assembly, [&](const OutputRow& own, Columns columns) {
    const Link* links = assembly.bags.links_of(own.feature, own.part.first_entry);
    const bool linked = links != nullptr;
    if (linked && links[own.row].first != own.row) return;
    Quad share = columns.load(gradient + own.part.row_start(own.row)).times(own.scale);
    for (int32_t next = linked ? links[own.row].next : 0; next != 0; next = links[next].next)
      share.add(columns.load(gradient + own.part.row_start(next)), 1);
    for (uint32_t i = 0; i < own.list.count; ++i) columns.store(share, exchange + own.vector_of(i));
  });
}

TBE_KERNEL relay_segments(Segments args) {
  const Group thread;
  for (int s = blockIdx.y; s < args.count; s += gridDim.y) {
    const Segment segment = args.segments[s];
    for (int64_t i = thread.first; i < segment.count; i += thread.stride)
      args.move(segment, i, i + 1);
  }
}

Grid grid_for(const Assembly& assembly) {
  return {assembly.most_rows * group_size_for_row(assembly.lanes.most_dim),
          assembly.lanes.feature_count};
}

}  // namespace

void CudaKernels::combine(const Assembly& assembly, const float* exchange, float* output) {
  if (assembly.most_rows > 0)
    launch(device_.queue(), grid_for(assembly), combine_pieces, assembly, exchange, output);
}

void CudaKernels::spread(const Assembly& assembly, const float* gradient, float* exchange) {
  if (assembly.most_rows > 0)
    launch(device_.queue(), grid_for(assembly), spread_gradients, assembly, gradient, exchange);
}

void CudaKernels::relay(const Segments& args) {
  if (args.longest > 0) launch(device_.queue(), {args.longest, args.count}, relay_segments, args);
}

}  // namespace tbe::cuda
