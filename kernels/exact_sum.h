// A sum of floats that does not depend on their order, so that threads may add to it as they come.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "kernels/tally.h"

namespace tbe {

/// Of values that are not negative. Each exponent has a bin, which adds significands as integers.
struct ExactSum {
  static constexpr int kInfinities = 255;
  static constexpr int kNans = 256;
  static constexpr int kBins = 257;

  Total bins[kBins];

  struct Term {
    int bin;
    Total significand;
  };

  TBE_INLINE static Term term_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    const auto exponent = static_cast<int>(bits >> 23 & 0xff);
    const uint32_t fraction = bits & 0x7fffff;
    if (exponent == 0) return {1, fraction};
    return {exponent == kInfinities && fraction != 0 ? kNans : exponent, fraction | 0x800000};
  }

  double value() const {
    if (bins[kNans] != 0) return NAN;
    if (bins[kInfinities] != 0) return INFINITY;
    double sum = 0;
    for (int bin = 1; bin < kInfinities; ++bin)
      sum += std::ldexp(static_cast<double>(bins[bin]), bin - 150);
    return sum;
  }
};

}  // namespace tbe
