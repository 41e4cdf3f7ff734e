// A panel is as many columns of a row as fit in registers while rows are added up.
#if defined(TBE_CPU_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_PANEL_INL_H
#undef TBE_CPU_PANEL_INL_H
#else
#define TBE_CPU_PANEL_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

constexpr int64_t kPanelVectors = 8;

/// The sum of some rows over kVectors vectors, of which the last is partial if kRagged.
template <int64_t kVectors, bool kRagged>
class Panel {
 public:
  explicit HWY_INLINE Panel(int64_t width) : width_(kRagged ? width : kVectors * kLanes) {
    each([&](int64_t v, auto /*access*/) HWY_ATTR { sums_[v] = splat(0); });
  }

  HWY_INLINE void add(const float* row) {
    each([&](int64_t v, auto access) HWY_ATTR { sums_[v] += access.load(row + v * kLanes); });
  }

  HWY_INLINE void add(const float* row, float scale) {
    each([&](int64_t v, auto access) HWY_ATTR {
      sums_[v] = hn::MulAdd(splat(scale), access.load(row + v * kLanes), sums_[v]);
    });
  }

  HWY_INLINE void scale(float factor) {
    each([&](int64_t v, auto /*access*/) HWY_ATTR { sums_[v] *= splat(factor); });
  }

  HWY_INLINE void store(float* row) const {
    each([&](int64_t v, auto access) HWY_ATTR { access.store(sums_[v], row + v * kLanes); });
  }

  /// A row that does not start on a cache line may reach into one more.
  HWY_INLINE void prefetch(const float* row, bool aligned) const {
    HWY_UNROLL(8)
    for (int64_t c = 0; c < kVectors * kLanes; c += kLineFloats) cpu::prefetch(row + c);
    if (!aligned) cpu::prefetch(row + width_ - 1);
  }

 private:
  template <class Body>
  HWY_INLINE void each(const Body& body) const {
    HWY_UNROLL(8)
    for (int64_t v = 0; v < kVectors - (kRagged ? 1 : 0); ++v) body(v, Whole());
    if constexpr (kRagged) body(kVectors - 1, Part{width_ - (kVectors - 1) * kLanes});
  }

  int64_t width_;
  Vector sums_[kVectors];
};

/// The width of the panels that cover `dim` in as few and as even passes as can be.
HWY_INLINE int64_t panel_width(int64_t dim) {
  const int64_t vectors = (dim + kLanes - 1) / kLanes;
  const int64_t passes = (vectors + kPanelVectors - 1) / kPanelVectors;
  return std::min(dim, (vectors + passes - 1) / passes * kLanes);
}

/// `Kernel<Panel<...>>::run` for panels of this width.
template <template <class> class Kernel, int64_t kVectors = 1>
auto kernel_for(int64_t width) {
  if constexpr (kVectors < kPanelVectors) {
    if (width > kVectors * kLanes) return kernel_for<Kernel, kVectors + 1>(width);
  }
  if constexpr (kLanes > 1) {
    if (width % kLanes != 0) return &Kernel<Panel<kVectors, true>>::run;
  }
  return &Kernel<Panel<kVectors, false>>::run;
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
