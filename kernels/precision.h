// How weights are stored in each precision, a value at a time. The CPU has the same on vectors.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "tbe/config.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace tbe {

TBE_INLINE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

TBE_INLINE float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

/// What decides which way the weights of one row round in one update. Each column's bits are
/// uniform, and independent of any other column's.
struct Noise {
  /// Otherwise they round to the nearest.
  bool on = false;
  uint32_t first = 0;
  uint32_t step = 0;

  TBE_INLINE uint32_t at(int64_t column) const {
    return first + static_cast<uint32_t>(column) * step;
  }
};

/// One of the two neighbours of `value` that end in `kDropped` zero bits, each the likelier the
/// nearer it is.
template <int kDropped>
TBE_INLINE float dither(float value, uint32_t noise) {
  return float_of((bits_of(value) + (noise >> (32 - kDropped))) >> kDropped << kDropped);
}

// `narrow` rounds to the nearest, as IEEE 754 does. It loses nothing of a `dithered` value.

struct Fp16Format {
  static constexpr float kLargest = 65504;
  static constexpr float kLeastNormal = 0x1p-14F;

  static TBE_INLINE float widen(uint16_t half) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(half));
#else
    const uint32_t rest = half & 0x7fffU;
    const float size = rest < 0x400U    ? static_cast<float>(rest) * 0x1p-24F
                       : rest < 0x7c00U ? float_of((rest << 13) + (112U << 23))
                                        : float_of(rest << 13 | 0x7f800000U);
    return float_of(bits_of(size) | (half & 0x8000U) << 16);
#endif
  }

  static TBE_INLINE uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const float size = fabsf(value);
    const uint32_t bits = bits_of(size);
    // Floats from 0.5 up are as far apart as the subnormal halves, so the sum does the rounding.
    const uint32_t rest = size < kLeastNormal ? bits_of(size + 0.5F) - bits_of(0.5F)
                          : size < 65520  ? (bits - (112U << 23) + 0xfffU + (bits >> 13 & 1)) >> 13
                          : size >= 65520 ? 0x7c00U
                                          : 0x7e00U;
    return static_cast<uint16_t>(rest | (bits_of(value) >> 16 & 0x8000U));
#endif
  }

  /// Subnormal halves are as far apart as the least normal ones, so they are dithered up there.
  static TBE_INLINE float dithered(float value, uint32_t noise) {
    const float lift = fabsf(value) < kLeastNormal ? copysignf(kLeastNormal, value) : 0;
    return dither<13>(value + lift, noise) - lift;
  }
};

struct Bf16Format {
  static constexpr float kLargest = 0x1.fep127F;

  static TBE_INLINE float widen(uint16_t half) { return float_of(uint32_t{half} << 16); }

  static TBE_INLINE uint16_t narrow(float value) {
    const uint32_t bits = bits_of(value);
    return static_cast<uint16_t>(
        fabsf(value) <= INFINITY ? (bits + 0x7fffU + (bits >> 16 & 1)) >> 16 : 0x7fc0U);
  }

  static TBE_INLINE float dithered(float value, uint32_t noise) { return dither<16>(value, noise); }
};

/// A weight stops at the format's largest value, and a NaN stays one.
template <class Format>
TBE_INLINE uint16_t round_to_half(float value, Noise noise, int64_t column) {
  if (fabsf(value) > Format::kLargest) value = copysignf(Format::kLargest, value);
  const bool dithers = noise.on && fabsf(value) < Format::kLargest;
  return Format::narrow(dithers ? Format::dithered(value, noise.at(column)) : value);
}

/// Heads a row of int8, whose bytes then count levels from its least weight to its greatest.
struct QuantParams {
  float scale = 0;
  float bias = 0;

  static TBE_INLINE QuantParams between(float least, float greatest) {
    return {(greatest - least) * (1.0F / 255), least};
  }

  TBE_INLINE float weight(uint32_t level) const {
    return fmaf(static_cast<float>(level), scale, bias);
  }
  /// A row that is flatter than this is level 0 throughout.
  TBE_INLINE float per_unit() const { return scale > 0x1p-120F ? 1 / scale : 0; }

  TBE_INLINE uint8_t level(float value, Noise noise, int64_t column) const {
    const float push = noise.on ? static_cast<float>(noise.at(column) >> 16) * 0x1p-16F : 0.5F;
    const float level = (value - bias) * per_unit() + push;
    return level < 1 ? 0 : level < 255 ? static_cast<uint8_t>(level) : 255;
  }
};

/// The least and the greatest of a row's weights. A NaN among them counts as the least, so that it
/// shows in a row of int8 as in any other.
struct Range {
  float least = INFINITY;
  float greatest = -INFINITY;

  TBE_INLINE void add(Range other) {
    least = other.least < least || std::isnan(other.least) ? other.least : least;
    greatest = other.greatest > greatest ? other.greatest : greatest;
  }
  TBE_INLINE QuantParams levels(float factor = 1) const {
    return QuantParams::between(least * factor, greatest * factor);
  }
};

TBE_INLINE int32_t weight_bytes(Precision precision, int64_t dim) {
  return static_cast<int32_t>(precision == Precision::kFp32 ? 4 * dim
                              : precision == Precision::kInt8
                                  ? sizeof(QuantParams) + (dim + 3) / 4 * 4
                                  : 2 * dim);
}

TBE_INLINE float load_weight(Precision precision, const char* row, int64_t column) {
  if (precision == Precision::kFp32) return reinterpret_cast<const float*>(row)[column];
  if (precision == Precision::kInt8)
    return reinterpret_cast<const QuantParams*>(row)->weight(
        static_cast<uint8_t>(row[sizeof(QuantParams) + column]));
  const uint16_t half = reinterpret_cast<const uint16_t*>(row)[column];
  return precision == Precision::kFp16 ? Fp16Format::widen(half) : Bf16Format::widen(half);
}

/// Of a row, the columns that one thread takes.
struct Strided {
  int32_t first = 0;
  int32_t step = 1;
};

/// Stores `weight(column)`, rounded to the nearest.
template <class Weight>
TBE_INLINE void store_weights(Precision precision, char* row, int32_t dim, Strided own,
                              const Weight& weight) {
  if (precision == Precision::kFp32) {
    for (int32_t c = own.first; c < dim; c += own.step)
      reinterpret_cast<float*>(row)[c] = weight(c);
  } else if (precision == Precision::kInt8) {
    Range range;
    for (int32_t c = 0; c < dim; ++c) range.add({weight(c), weight(c)});
    const QuantParams levels = range.levels();
    if (own.first == 0) *reinterpret_cast<QuantParams*>(row) = levels;
    for (int32_t c = own.first; c < dim; c += own.step)
      row[sizeof(QuantParams) + c] = static_cast<char>(levels.level(weight(c), {}, c));
  } else {
    for (int32_t c = own.first; c < dim; c += own.step) {
      reinterpret_cast<uint16_t*>(row)[c] = precision == Precision::kFp16
                                                ? Fp16Format::narrow(weight(c))
                                                : Bf16Format::narrow(weight(c));
    }
  }
}

/// A conversion between an array of halves and one of float32.
struct Conversion {
  Precision half = Precision::kFp16;
  bool narrows = false;
  const void* from = nullptr;
  void* to = nullptr;
  int64_t count = 0;

  TBE_INLINE void convert(int64_t i) const {
    if (narrows) {
      const float value = static_cast<const float*>(from)[i];
      static_cast<uint16_t*>(to)[i] =
          half == Precision::kFp16 ? Fp16Format::narrow(value) : Bf16Format::narrow(value);
    } else {
      static_cast<float*>(to)[i] = load_weight(half, static_cast<const char*>(from), i);
    }
  }
};

}  // namespace tbe
