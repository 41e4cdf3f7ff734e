// On a bag's own rank: from its pieces to its output, and from its gradient to its pieces.

#include "kernels/cuda/quad.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

struct Bag {
  Feature feature;
  FeatureBatch part;
  int64_t sample;
  float scale;
  const Link* links;

  /// Its offset in the exchange buffer, which is negative for a missing piece.
  __device__ int64_t piece(const Assembly& assembly, int shard) const {
    const int64_t lane = feature.first_lane + shard;
    const int64_t number =
        feature.map.shards == 1 ? sample : assembly.bags.pieces[lane * assembly.bags.most + sample];
    return number == kNoPiece ? -1 : assembly.lane_vectors[lane] + number * feature.dim;
  }
};

/// Calls `move(bag, columns)` for this thread's share of the bags that are not direct.
template <class Move>
__device__ void for_bags(const Assembly& assembly, const Move& move) {
  for (int f = blockIdx.y; f < assembly.lanes.feature_count; f += gridDim.y) {
    const Feature feature = assembly.lanes.features[f];
    if (feature.direct || !feature.pooled) continue;
    const FeatureBatch part = assembly.bags.features[f];
    const Group group(group_size_for_row(feature.dim));
    for (int64_t sample = group.first; sample < part.bags; sample += group.stride) {
      const Bag bag{feature, part, sample,
                    feature.mean ? assembly.bags.scales[f * assembly.bags.most + sample] : 1,
                    assembly.bags.links_of(f, feature)};
      for (Columns columns(group, feature.dim); columns.in_row(); columns.advance())
        move(bag, columns);
    }
  }
}

TBE_KERNEL
combine_pieces(Assembly assembly, const float* exchange, float* output) {
  for_bags(assembly, [&](const Bag& bag, Columns columns) {
    Quad sum;
    for (int shard = 0; shard < bag.feature.map.shards; ++shard) {
      const int64_t piece = bag.piece(assembly, shard);
      if (piece >= 0) sum.add(columns.load(exchange + piece), bag.scale);
    }
    columns.store(sum, output + bag.part.row_start(bag.sample));
  });
}

TBE_KERNEL
spread_gradients(Assembly assembly, const float* gradient, float* exchange) {
  for_bags(assembly, [&](const Bag& bag, Columns columns) {
    const Link link = bag.links == nullptr ? Link{} : bag.links[bag.sample];
    if (bag.links != nullptr && link.first != bag.sample) return;
    Quad share = columns.load(gradient + bag.part.row_start(bag.sample)).times(bag.scale);
    for (int32_t next = link.next; next != 0; next = bag.links[next].next)
      share.add(columns.load(gradient + bag.part.row_start(next)), 1);
    for (int shard = 0; shard < bag.feature.map.shards; ++shard) {
      const int64_t piece = bag.piece(assembly, shard);
      if (piece >= 0) columns.store(share, exchange + piece);
    }
  });
}

Grid grid_for(const Assembly& assembly) {
  return {assembly.bags.most * group_size_for_row(assembly.lanes.most_dim),
          assembly.lanes.feature_count};
}

}  // namespace

void CudaKernels::combine(const Assembly& assembly, const float* exchange, float* output) {
  if (assembly.bags.most > 0)
    launch(device_.queue(), grid_for(assembly), combine_pieces, assembly, exchange, output);
}

void CudaKernels::spread(const Assembly& assembly, const float* gradient, float* exchange) {
  if (assembly.bags.most > 0)
    launch(device_.queue(), grid_for(assembly), spread_gradients, assembly, gradient, exchange);
}

}  // namespace tbe::cuda
