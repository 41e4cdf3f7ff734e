// A thread's quad of a row's weights, in any precision. For .cu files only.
#pragma once

#include "kernels/cuda/quad.h"
#include "kernels/precision.h"

namespace tbe::cuda {

/// A quad as it is stored. Loading is apart from widening, so that several rows can be on their
/// way.
struct StoredQuad {
  uint32_t words[kQuad] = {};

  __device__ static StoredQuad load(Precision precision, const char* row, Columns columns) {
    __builtin_assume(__isGlobal(row));
    if (precision == Precision::kFp32) {
      const Quad quad = columns.load(reinterpret_cast<const float*>(row));
      return {{bits_of(quad.at[0]), bits_of(quad.at[1]), bits_of(quad.at[2]), bits_of(quad.at[3])}};
    }
    if (!columns.in_row()) return {};
    if (precision == Precision::kInt8) {
      const auto* words = reinterpret_cast<const uint32_t*>(row);
      return {{words[0], words[1], words[2 + columns.first / kQuad]}};
    }
    const uint16_t* halves = reinterpret_cast<const uint16_t*>(row) + columns.first;
    if (columns.whole || columns.dim % kQuad == 0) {
      const uint2 all = *reinterpret_cast<const uint2*>(halves);
      return {{all.x, all.y}};
    }
    StoredQuad stored;
    for (int i = 0; i < kQuad; ++i) {
      if (columns.first + i < columns.dim)
        stored.words[i / 2] |= uint32_t{halves[i]} << (i % 2 * 16);
    }
    return stored;
  }

  /// Columns past the row's end are zero.
  __device__ Quad widen(Precision precision, Columns columns) const {
    Quad quad;
    for (int i = 0; i < kQuad; ++i) {
      const auto half = static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16));
      if (precision == Precision::kFp32) quad.at[i] = float_of(words[i]);
      if (precision == Precision::kFp16) quad.at[i] = Fp16Format::widen(half);
      if (precision == Precision::kBf16) quad.at[i] = Bf16Format::widen(half);
      if (precision == Precision::kInt8 && columns.first + i < columns.dim)
        quad.at[i] =
            QuantParams{float_of(words[0]), float_of(words[1])}.weight(words[2] >> (8 * i) & 0xff);
    }
    return quad;
  }
};

/// How one row is rounded in one update. Storing a row's levels is left to the caller.
struct Rounding {
  Precision precision;
  Noise noise;
  QuantParams levels;

  __device__ void store(const Quad& quad, char* row, Columns columns) const {
    __builtin_assume(__isGlobal(row));
    if (precision == Precision::kFp32) return columns.store(quad, reinterpret_cast<float*>(row));
    if (!columns.in_row()) return;
    if (precision == Precision::kInt8) {
      uint32_t word = 0;
      for (int i = 0; i < kQuad; ++i)
        word |= uint32_t{levels.level(quad.at[i], noise, columns.first + i)} << (8 * i);
      reinterpret_cast<uint32_t*>(row)[2 + columns.first / kQuad] = word;
      return;
    }
    uint32_t rounded[kQuad];
    for (int i = 0; i < kQuad; ++i) {
      rounded[i] = precision == Precision::kFp16
                       ? round_to_half<Fp16Format>(quad.at[i], noise, columns.first + i)
                       : round_to_half<Bf16Format>(quad.at[i], noise, columns.first + i);
    }
    uint16_t* halves = reinterpret_cast<uint16_t*>(row) + columns.first;
    if (columns.whole || columns.dim % kQuad == 0) {
      *reinterpret_cast<uint2*>(halves) = {rounded[0] | rounded[1] << 16,
                                           rounded[2] | rounded[3] << 16};
      return;
    }
    for (int i = 0; i < kQuad; ++i) {
      if (columns.first + i < columns.dim) halves[i] = static_cast<uint16_t>(rounded[i]);
    }
  }
};

}  // namespace tbe::cuda
