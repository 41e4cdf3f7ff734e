// A panel is as many columns of a row as fit in registers while rows are added up.
#if defined(TBE_CPU_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_PANEL_INL_H
#undef TBE_CPU_PANEL_INL_H
#else
#define TBE_CPU_PANEL_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/precision-inl.h"
#include "kernels/cpu/prefetch.h"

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

  /// The panel starts at `column` of the row, which is of any kind in precision-inl.h.
  HWY_INLINE void add(auto row, int64_t column) {
    each([&](int64_t v, auto access)
             HWY_ATTR { sums_[v] += load_columns(row, column + v * kLanes, access); });
  }

  HWY_INLINE void add(auto row, int64_t column, float scale) {
    each([&](int64_t v, auto access) HWY_ATTR {
      sums_[v] = hn::MulAdd(splat(scale), load_columns(row, column + v * kLanes, access), sums_[v]);
    });
  }

  HWY_INLINE void scale(float factor) {
    each([&](int64_t v, auto /*access*/) HWY_ATTR { sums_[v] *= splat(factor); });
  }

  HWY_INLINE void store(float* row) const {
    each([&](int64_t v, auto access) HWY_ATTR { access.store(sums_[v], row + v * kLanes); });
  }

  /// A row that does not start on a cache line may reach into one more.
  template <class Kind = FloatRow>
  HWY_INLINE void prefetch(const void* row, int64_t column, bool aligned) const {
    const char* first = static_cast<const char*>(row) + column * Kind::kValueBytes;
    HWY_UNROLL(8)
    for (int64_t at = 0; at < Kind::kHead + kVectors * kLanes * Kind::kValueBytes; at += kLineBytes)
      cpu::prefetch(first + at);
    if (!aligned) cpu::prefetch(first + Kind::kHead + width_ * Kind::kValueBytes - 1);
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
