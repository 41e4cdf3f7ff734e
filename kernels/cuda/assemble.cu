// On a bag's own rank: from its pieces to its output, and from its gradient to its pieces.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace tbe::cuda {
namespace {

struct Bag {
  Feature feature;
  int64_t sample;
  float scale;
  const Link* links;

  /// Offsets into the caller's array and the exchange buffer. A missing piece's is negative.
  __device__ int64_t vector(const Assembly& assembly, int64_t of_sample) const {
    return of_sample * assembly.lanes.output_dim + feature.column;
  }
  __device__ int64_t piece(const Assembly& assembly, int shard) const {
    const int64_t lane = feature.first_lane + shard;
    const int64_t number =
        feature.shards == 1 ? sample : assembly.bags.pieces[lane * assembly.bags.samples + sample];
    return number == kNoPiece ? -1 : assembly.lane_vectors[lane] + number * feature.dim;
  }
};

/// Calls `move(bag, columns)` for this thread's share of the bags that are not direct.
template <class Move>
__device__ void for_bags(const Assembly& assembly, const Move& move) {
  const int64_t samples = assembly.bags.samples;
  for (int f = blockIdx.y; f < assembly.lanes.feature_count; f += gridDim.y) {
    const Feature feature = assembly.lanes.features[f];
    if (feature.direct) continue;
    const Group group(group_size_for_row(feature.dim));
    for (int64_t sample = group.first; sample < samples; sample += group.stride) {
      const Bag bag{feature, sample, feature.mean ? assembly.bags.scales[f * samples + sample] : 1,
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
    for (int shard = 0; shard < bag.feature.shards; ++shard) {
      const int64_t piece = bag.piece(assembly, shard);
      if (piece >= 0) sum.add(columns.load(exchange + piece), bag.scale);
    }
    columns.store(sum, output + bag.vector(assembly, bag.sample));
  });
}

TBE_KERNEL
spread_gradients(Assembly assembly, const float* gradient, float* exchange) {
  for_bags(assembly, [&](const Bag& bag, Columns columns) {
    const Link link = bag.links == nullptr ? Link{} : bag.links[bag.sample];
    if (bag.links != nullptr && link.first != bag.sample) return;
    Quad share = columns.load(gradient + bag.vector(assembly, bag.sample)).times(bag.scale);
    for (int32_t next = link.next; next != 0; next = bag.links[next].next)
      share.add(columns.load(gradient + bag.vector(assembly, next)), 1);
    for (int shard = 0; shard < bag.feature.shards; ++shard) {
      const int64_t piece = bag.piece(assembly, shard);
      if (piece >= 0) columns.store(share, exchange + piece);
    }
  });
}

Grid grid_for(const Assembly& assembly) {
  return {assembly.bags.samples * group_size_for_row(assembly.lanes.most_dim),
          assembly.lanes.feature_count};
}

}  // namespace

void combine(const Queue& queue, const Assembly& assembly, const float* exchange, float* output) {
  if (assembly.bags.samples > 0)
    launch(queue, grid_for(assembly), combine_pieces, assembly, exchange, output);
}

void spread(const Queue& queue, const Assembly& assembly, const float* gradient, float* exchange) {
  if (assembly.bags.samples > 0)
    launch(queue, grid_for(assembly), spread_gradients, assembly, gradient, exchange);
}

}  // namespace tbe::cuda
