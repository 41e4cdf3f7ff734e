// Rows of each precision as vectors of floats. kernels/precision.h has the formats.
#if defined(TBE_CPU_PRECISION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_PRECISION_INL_H
#undef TBE_CPU_PRECISION_INL_H
#else
#define TBE_CPU_PRECISION_INL_H
#endif

#include <type_traits>

#include "kernels/cpu/vector-inl.h"
#include "kernels/precision.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

using BitsTag = hn::RebindToUnsigned<Tag>;
using Bits = hn::Vec<BitsTag>;
using IntTag = hn::RebindToSigned<Tag>;

/// Without an instruction for it, Highway truncates, and widens an infinity to a number.
constexpr bool kConvertsFp16 =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON;

template <class T>
using NarrowTag = hn::Rebind<T, Tag>;

template <class T>
HWY_INLINE auto load_narrow(const char* from) {
  return hn::LoadU(NarrowTag<T>(), reinterpret_cast<const T*>(from));
}

template <class T>
HWY_INLINE void store_narrow(hn::Vec<NarrowTag<T>> v, char* to, Whole /*access*/) {
  hn::StoreU(v, NarrowTag<T>(), reinterpret_cast<T*>(to));
}

template <class T>
HWY_INLINE void store_narrow(hn::Vec<NarrowTag<T>> v, char* to, Part part) {
  T lanes[kLanes];
  hn::StoreU(v, NarrowTag<T>(), lanes);
  std::memcpy(to, lanes, part.count * sizeof(T));
}

// Each kind of row has `widen(values, access)`. Narrow ones read a whole vector even for a part.

struct FloatRow {
  static constexpr int64_t kHead = 0;
  static constexpr int64_t kValueBytes = 4;
  const char* bytes;

  HWY_INLINE Vector widen(const char* values, auto access) const {
    return access.load(reinterpret_cast<const float*>(values));
  }
};

template <class Format>
struct HalfRow {
  static constexpr int64_t kHead = 0;
  static constexpr int64_t kValueBytes = 2;
  const char* bytes;

  HWY_INLINE Vector widen(const char* values, auto access) const {
    if constexpr (std::is_same_v<Format, Bf16Format>) {
      const Bits wide = hn::PromoteTo(BitsTag(), load_narrow<uint16_t>(values));
      return access.only(hn::BitCast(Tag(), hn::ShiftLeft<16>(wide)));
    } else if constexpr (kConvertsFp16) {
      return access.only(hn::PromoteTo(Tag(), load_narrow<hwy::float16_t>(values)));
    } else {
      float lanes[kLanes];
      for (int64_t i = 0; i < kLanes; ++i) lanes[i] = load_weight(Precision::kFp16, values, i);
      return access.only(Whole::load(lanes));
    }
  }
};

struct ByteRow {
  static constexpr int64_t kHead = sizeof(QuantParams);
  static constexpr int64_t kValueBytes = 1;
  const char* bytes;
  QuantParams levels = *reinterpret_cast<const QuantParams*>(bytes);

  HWY_INLINE Vector widen(const char* values, auto access) const {
    const auto level = hn::PromoteTo(IntTag(), load_narrow<uint8_t>(values));
    return access.only(
        hn::MulAdd(hn::ConvertTo(Tag(), level), splat(levels.scale), splat(levels.bias)));
  }
};

template <class Kind>
HWY_INLINE Vector load_columns(const Kind& row, int64_t first, auto access) {
  return row.widen(row.bytes + Kind::kHead + first * Kind::kValueBytes, access);
}

/// Calls `use` with the std::type_identity of a precision's kind of row.
template <class Use>
HWY_INLINE auto with_row_kind(Precision precision, const Use& use) {
  if (precision == Precision::kFp32) return use(std::type_identity<FloatRow>());
  if (precision == Precision::kFp16) return use(std::type_identity<HalfRow<Fp16Format>>());
  if (precision == Precision::kBf16) return use(std::type_identity<HalfRow<Bf16Format>>());
  return use(std::type_identity<ByteRow>());
}

/// It reads nothing past the row, which may be another thread's or the end of a caller's array.
HWY_INLINE void widen_row(Precision precision, const char* bytes, int64_t dim, float* weights) {
  with_row_kind(precision, [=]<class Kind>(std::type_identity<Kind>) HWY_ATTR {
    const Kind row{bytes};
    int64_t c = 0;
    for (; c + kLanes <= dim; c += kLanes) Whole::store(load_columns(row, c, Whole()), weights + c);
    if (kLanes == 1 || c >= dim) return;
    alignas(4) char rest[kLanes * Kind::kValueBytes] = {};
    std::memcpy(rest, bytes + Kind::kHead + c * Kind::kValueBytes, (dim - c) * Kind::kValueBytes);
    Part{dim - c}.store(row.widen(rest, Whole()), weights + c);
  });
}

HWY_INLINE Bits noise_at(Noise noise, int64_t column) {
  return hn::Set(BitsTag(), noise.at(column)) +
         hn::Iota(BitsTag(), 0) * hn::Set(BitsTag(), noise.step);
}

/// This is `Format::narrow` for vectors.
template <class Format>
HWY_INLINE void store_halves(Vector v, char* to, auto access) {
  if constexpr (std::is_same_v<Format, Bf16Format>) {
    const Bits bits = hn::BitCast(
        BitsTag(), hn::IfThenElse(v == v, v, splat(NAN)));  // NOLINT(misc-redundant-expression)
    const Bits odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(BitsTag(), 1));
    const Bits half = hn::ShiftRight<16>(bits + odd + hn::Set(BitsTag(), 0x7fff));
    store_narrow<uint16_t>(hn::DemoteTo(NarrowTag<uint16_t>(), hn::BitCast(IntTag(), half)), to,
                           access);
  } else if constexpr (kConvertsFp16) {
    store_narrow<hwy::float16_t>(hn::DemoteTo(NarrowTag<hwy::float16_t>(), v), to, access);
  } else {
    float lanes[kLanes];
    uint16_t halves[kLanes];
    Whole::store(v, lanes);
    for (int64_t i = 0; i < kLanes; ++i) halves[i] = Format::narrow(lanes[i]);
    store_narrow<uint16_t>(hn::LoadU(NarrowTag<uint16_t>(), halves), to, access);
  }
}

/// This is `Format::dithered` for vectors.
template <class Format>
HWY_INLINE Vector dithered(Vector v, Bits noise) {
  const auto dither = [=]<int kDropped>(Vector value,
                                        std::integral_constant<int, kDropped>) HWY_ATTR {
    const Bits pushed = hn::BitCast(BitsTag(), value) + hn::ShiftRight<32 - kDropped>(noise);
    return hn::BitCast(Tag(), hn::And(pushed, hn::Set(BitsTag(), ~0U << kDropped)));
  };
  if constexpr (std::is_same_v<Format, Bf16Format>) {
    return dither(v, std::integral_constant<int, 16>());
  } else {
    const Vector least = splat(Format::kLeastNormal);
    const Vector lift = hn::IfThenElseZero(hn::Abs(v) < least, hn::CopySignToAbs(least, v));
    return dither(v + lift, std::integral_constant<int, 13>()) - lift;
  }
}

template <class Format>
HWY_INLINE void round_to_halves(const float* weights, int64_t dim, Noise noise, char* bytes) {
  const Vector largest = splat(Format::kLargest);
  for_vectors(dim, [=](int64_t c, auto access) HWY_ATTR {
    Vector v = access.load(weights + c);
    const Vector size = hn::Abs(v);
    if (noise.on) v = hn::IfThenElse(size < largest, dithered<Format>(v, noise_at(noise, c)), v);
    store_halves<Format>(hn::IfThenElse(size > largest, hn::CopySignToAbs(largest, v), v),
                         bytes + 2 * c, access);
  });
}

HWY_INLINE void round_to_bytes(const float* weights, int64_t dim, Noise noise, char* bytes) {
  const Vector first = splat(weights[0]);
  Vector least = first;
  Vector greatest = first;
  Vector notes = splat(0);  // a NaN if any weight is one, which Min and Max may drop
  for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
    const Vector v = access.only(access.load(weights + c), first);
    least = hn::Min(least, v);
    greatest = hn::Max(greatest, v);
    notes = hn::MulAdd(v, splat(0), notes);
  });
  const QuantParams levels =
      QuantParams::between(hn::GetLane(hn::MinOfLanes(Tag(), least)) + sum_of_lanes(notes),
                           hn::GetLane(hn::MaxOfLanes(Tag(), greatest)));
  *reinterpret_cast<QuantParams*>(bytes) = levels;
  const Vector per_unit = splat(levels.per_unit());
  for_vectors(dim, [=](int64_t c, auto access) HWY_ATTR {
    const auto draw = hn::BitCast(IntTag(), hn::ShiftRight<16>(noise_at(noise, c)));
    const Vector push = noise.on ? hn::ConvertTo(Tag(), draw) * splat(0x1p-16F) : splat(0.5);
    const Vector level = hn::MulAdd(access.load(weights + c) - splat(levels.bias), per_unit, push);
    store_narrow<uint8_t>(hn::DemoteTo(NarrowTag<uint8_t>(), hn::ConvertTo(IntTag(), level)),
                          bytes + sizeof(QuantParams) + c, access);
  });
}

/// The precision must not be float32.
HWY_INLINE void round_row(Precision precision, const float* weights, int64_t dim, Noise noise,
                          char* bytes) {
  if (precision == Precision::kFp16) return round_to_halves<Fp16Format>(weights, dim, noise, bytes);
  if (precision == Precision::kBf16) return round_to_halves<Bf16Format>(weights, dim, noise, bytes);
  round_to_bytes(weights, dim, noise, bytes);
}

inline void convert(const Conversion& args, int64_t begin, int64_t end) {
  if (!args.narrows)
    return widen_row(args.half, static_cast<const char*>(args.from) + 2 * begin, end - begin,
                     static_cast<float*>(args.to) + begin);
  const float* from = static_cast<const float*>(args.from) + begin;
  char* to = static_cast<char*>(args.to) + 2 * begin;
  const bool fp16 = args.half == Precision::kFp16;
  for_vectors(end - begin, [=](int64_t i, auto access) HWY_ATTR {
    const Vector v = access.load(from + i);
    fp16 ? store_halves<Fp16Format>(v, to + 2 * i, access)
         : store_halves<Bf16Format>(v, to + 2 * i, access);
  });
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
