// A rank's own gradient, before it goes anywhere: scaled, checked and clipped.
#if defined(TBE_CPU_GRADIENT_CHECK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_GRADIENT_CHECK_INL_H
#undef TBE_CPU_GRADIENT_CHECK_INL_H
#else
#define TBE_CPU_GRADIENT_CHECK_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/vector-inl.h"
#include "kernels/views.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Zero times a value is zero unless the value is not finite.
HWY_INLINE Vector note(Vector value, Vector notes) { return notes + value * splat(0); }

// A core has more lines on their way if it reads several streams at once.
inline bool scale_finite(const float* values, int64_t count, float scale, float stretch,
                         float* results) {
  constexpr int64_t kStreams = 4;
  const auto take = [&](int64_t i, auto access, Vector notes) HWY_ATTR {
    const Vector scaled = splat(scale) * access.load(values + i);
    if (results != nullptr) access.store(scaled, results + i);
    return note(splat(stretch) * scaled, notes);
  };
  const int64_t length = count / (kStreams * kLanes) * kLanes;
  Vector notes = splat(0);
  for (int64_t i = 0; i < length; i += kLanes) {
    Vector more = splat(0);
    for (int64_t stream = 0; stream < kStreams; ++stream)
      more = take(stream * length + i, Whole(), more);
    notes += more;
  }
  for_vectors(count - kStreams * length, [&](int64_t i, auto access) HWY_ATTR {
    notes = take(kStreams * length + i, access, notes);
  });
  return sum_of_lanes(notes) == 0;
}

inline int32_t check_gradient(const GradientCheckArgs& args, int64_t begin, int64_t end) {
  int32_t flag = 0;
  for (int32_t f = 0; f < args.lanes.feature_count; ++f) {
    const Feature feature = args.lanes.features[f];
    const Conditioning conditioning = args.conditioning(feature.table);
    const Vector limit = splat(conditioning.limit);
    Vector notes = splat(0);
    const FeatureBatch part = args.features[f];
    for (int64_t row = begin; row < std::min(end, part.rows); ++row) {
      const int64_t at = part.row_start(row);
      const bool drops = args.drops(feature.table, f, row);
      for_vectors(feature.dim, [&](int64_t c, auto access) HWY_ATTR {
        const Vector scaled =
            drops ? splat(0) : splat(conditioning.scale) * access.load(args.gradient + at + c);
        const Vector clipped =
            hn::IfThenElse(hn::Abs(scaled) > limit, hn::CopySign(limit, scaled), scaled);
        notes = note(scaled, note(splat(args.stretch) * clipped, notes));
        if (args.conditioned != nullptr) access.store(clipped, args.conditioned + at + c);
      });
    }
    if (sum_of_lanes(notes) != 0) flag = f + 1;
  }
  return flag;
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
