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

/// Calls `move(bag, piece, dim, scale, shard)` for each shard of each bag that is not direct, with
/// offsets into the caller's array and the exchange buffer. `piece` is negative if there is none.
template <class Move>
HWY_INLINE void for_pieces(const Assembly& assembly, int64_t begin, int64_t end, const Move& move) {
  const Bags bags = assembly.bags;
  const int64_t output_dim = assembly.lanes.output_dim;
  for (int64_t f = 0; f < assembly.lanes.feature_count; ++f) {
    const Feature feature = assembly.lanes.features[f];
    if (feature.direct) continue;
    for (int32_t shard = 0; shard < feature.shards; ++shard) {
      const int64_t lane = feature.first_lane + shard;
      const int64_t vectors = assembly.lane_vectors[lane];
      for (int64_t b = begin; b < end; ++b) {
        const int64_t piece = feature.shards == 1 ? b : bags.pieces[lane * bags.samples + b];
        move(b * output_dim + feature.column,
             piece == kNoPiece ? -1 : vectors + piece * feature.dim, feature.dim,
             splat(feature.mean ? bags.scales[f * bags.samples + b] : 1), shard);
      }
    }
  }
}

inline void combine(const Assembly& assembly, int64_t begin, int64_t end, const float* exchange,
                    float* output) {
  const auto add = [=](int64_t bag, int64_t piece, int64_t dim, Vector scale,
                       int32_t shard) HWY_ATTR {
    if (piece < 0 && shard > 0) return;
    for_vectors(dim, [=](int64_t c, auto access) HWY_ATTR {
      const Vector so_far = shard == 0 ? splat(0) : access.load(output + bag + c);
      const Vector part = piece < 0 ? splat(0) : access.load(exchange + piece + c);
      access.store(hn::MulAdd(scale, part, so_far), output + bag + c);
    });
  };
  for_pieces(assembly, begin, end, add);
}

inline void spread(const Assembly& assembly, int64_t begin, int64_t end, const float* gradient,
                   float* exchange) {
  const auto give = [=](int64_t bag, int64_t piece, int64_t dim, Vector scale,
                        int32_t /*shard*/) HWY_ATTR {
    if (piece < 0) return;
    for_vectors(dim, [=](int64_t c, auto access) HWY_ATTR {
      access.store(scale * access.load(gradient + bag + c), exchange + piece + c);
    });
  };
  for_pieces(assembly, begin, end, give);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
