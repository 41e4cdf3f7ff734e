// Rows of any width as vectors: whole ones, then perhaps a part of one.
#if defined(TBE_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_VECTOR_INL_H
#undef TBE_CPU_VECTOR_INL_H
#else
#define TBE_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

template <class V = Vector>
HWY_INLINE V splat(float value) {
  return hn::Set(Tag(), value);
}

HWY_INLINE float sum_of_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(Tag(), v)); }

struct Whole {
  static HWY_INLINE Vector load(const float* from) { return hn::LoadU(Tag(), from); }
  static HWY_INLINE void store(Vector v, float* to) { hn::StoreU(v, Tag(), to); }
  static HWY_INLINE Vector only(Vector v, Vector /*others*/ = splat(0)) { return v; }
};

/// The first `count` lanes. The others load as zero and their memory is never touched, which
/// Highway's own masked operations promise on AVX-512 only. A processor may still wait for the
/// cache line under the lanes that are masked, so a short part uses a narrower vector.
struct Part {
  int64_t count;

  HWY_INLINE Vector only(Vector v, Vector others = splat(0)) const {
    return hn::IfThenElse(hn::FirstN(Tag(), count), v, others);
  }

  HWY_INLINE Vector load(const float* from) const {
#if HWY_TARGET == HWY_AVX3
    const auto mask = hn::FirstN(Tag(), count);
    if (count == 4) return Vector{_mm512_zextps128_ps512(_mm_loadu_ps(from))};
    if (count <= 8) return Vector{_mm512_zextps256_ps512(_mm256_maskz_loadu_ps(mask.raw, from))};
    return hn::MaskedLoad(mask, Tag(), from);
#elif HWY_TARGET == HWY_AVX2
    if (count == 4) return Vector{_mm256_zextps128_ps256(_mm_loadu_ps(from))};
    return Vector{_mm256_maskload_ps(from, _mm256_castps_si256(hn::FirstN(Tag(), count).raw))};
#else
    float lanes[kLanes] = {};
    for (int64_t i = 0; i < kLanes; ++i) {
      if (i < count) lanes[i] = from[i];
    }
    return Whole::load(lanes);
#endif
  }

  HWY_INLINE void store(Vector v, float* to) const {
#if HWY_TARGET == HWY_AVX3
    const auto mask = hn::FirstN(Tag(), count);
    const auto half = hn::LowerHalf(v);
    if (count == 4) return _mm_storeu_ps(to, hn::LowerHalf(half).raw);
    if (count <= 8) return _mm256_mask_storeu_ps(to, mask.raw, half.raw);
    hn::BlendedStore(v, mask, Tag(), to);
#elif HWY_TARGET == HWY_AVX2
    if (count == 4) return _mm_storeu_ps(to, hn::LowerHalf(v).raw);
    hn::BlendedStore(v, hn::FirstN(Tag(), count), Tag(), to);
#else
    float lanes[kLanes];
    Whole::store(v, lanes);
    for (int64_t i = 0; i < kLanes; ++i) {
      if (i < count) to[i] = lanes[i];
    }
#endif
  }
};

/// Calls `body(column, access)` for each vector of a row, where `access` is Whole or Part.
template <class Body>
HWY_INLINE void for_vectors(int64_t width, const Body& body) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) body(column, Whole());
  if (kLanes > 1 && column < width) body(column, Part{width - column});
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
