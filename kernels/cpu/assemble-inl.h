// On a bag's own rank: from its pieces to its output, and from its gradient to its pieces.
#if defined(TBE_CPU_ASSEMBLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_ASSEMBLE_INL_H
#undef TBE_CPU_ASSEMBLE_INL_H
#else
#define TBE_CPU_ASSEMBLE_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/vector-inl.h"
#include "kernels/views.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

/// Calls `move(sample, piece, scale)` for each piece of a feature's bags, shard by shard, with the
/// piece's offset in the exchange buffer. Given `links`, it leaves out all but each chain's first.
template <class Move>
HWY_INLINE void for_pieces(const Assembly& assembly, int64_t f, int64_t begin, int64_t end,
                           const Link* links, const Move& move) {
  constexpr int64_t kChunk = 128;
  const Feature feature = assembly.lanes.features[f];
  const Bags bags = assembly.bags;
  for (int64_t lane = feature.first_lane; lane < feature.first_lane + feature.map.shards; ++lane) {
    const int64_t vectors = assembly.lane_vectors[lane];
    const auto move_piece = [&](int64_t b, int64_t piece) HWY_ATTR {
      move(b, vectors + piece * feature.dim,
           splat(feature.mean ? bags.scales[f * bags.most + b] : 1));
    };
    for (int64_t b = begin; feature.map.shards == 1 && b < end; ++b) move_piece(b, b);
    // Whether a bag has a piece here is a toss-up, so those that do are listed without a branch.
    for (int64_t first = begin; feature.map.shards > 1 && first < end; first += kChunk) {
      const int32_t* pieces = bags.pieces + lane * bags.most;
      int64_t samples[kChunk];
      int64_t count = 0;
      for (int64_t b = first, stop = std::min(end, first + kChunk); b < stop; ++b) {
        samples[count] = b;
        count +=
            (pieces[b] != kNoPiece ? 1 : 0) & (links == nullptr || links[b].first == b ? 1 : 0);
      }
      for (int64_t i = 0; i < count; ++i) move_piece(samples[i], pieces[samples[i]]);
    }
  }
}

inline void combine(const Assembly& assembly, int64_t begin, int64_t end, const float* exchange,
                    float* output) {
  for (int64_t f = 0; f < assembly.lanes.feature_count; ++f) {
    const Feature feature = assembly.lanes.features[f];
    if (feature.direct || !feature.pooled) continue;
    const FeatureBatch part = assembly.bags.features[f];
    const int64_t stop = std::min(end, part.bags);
    const bool split = feature.map.shards > 1;
    for (int64_t b = begin; split && b < stop; ++b) {
      float* bag = output + part.row_start(b);
      for_vectors(feature.dim,
                  [=](int64_t c, auto access) HWY_ATTR { access.store(splat(0), bag + c); });
    }
    for_pieces(assembly, f, begin, stop, nullptr,
               [=](int64_t b, int64_t piece, Vector scale) HWY_ATTR {
                 const int64_t bag = part.row_start(b);
                 for_vectors(feature.dim, [=](int64_t c, auto access) HWY_ATTR {
                   const Vector so_far = split ? access.load(output + bag + c) : splat(0);
                   access.store(hn::MulAdd(scale, access.load(exchange + piece + c), so_far),
                                output + bag + c);
                 });
               });
  }
}

inline void spread(const Assembly& assembly, int64_t begin, int64_t end, const float* gradient,
                   float* exchange) {
  for (int64_t f = 0; f < assembly.lanes.feature_count; ++f) {
    const Feature feature = assembly.lanes.features[f];
    if (feature.direct || !feature.pooled) continue;
    const FeatureBatch part = assembly.bags.features[f];
    const int64_t stop = std::min(end, part.bags);
    const Link* links = assembly.bags.links_of(f, feature);
    for_pieces(assembly, f, begin, stop, links,
               [=](int64_t b, int64_t piece, Vector scale) HWY_ATTR {
                 for_vectors(feature.dim, [=](int64_t c, auto access) HWY_ATTR {
                   access.store(scale * access.load(gradient + part.row_start(b) + c),
                                exchange + piece + c);
                 });
                 for (int64_t next = links == nullptr ? 0 : links[b].next; next != 0;
                      next = links[next].next) {
                   for_vectors(feature.dim, [=](int64_t c, auto access) HWY_ATTR {
                     access.store(access.load(exchange + piece + c) +
                                      access.load(gradient + part.row_start(next) + c),
                                  exchange + piece + c);
                   });
                 }
               });
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
