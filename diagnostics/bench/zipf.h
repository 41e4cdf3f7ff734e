// Ids whose k-th commonest has a chance in proportion to 1 / k^exponent.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/random.h"

namespace tbe {

class Zipf {
 public:
  Zipf(int64_t count, double exponent)
      : count_(count),
        power_(1 - exponent),
        whole_(area(static_cast<double>(count))),
        first_(area(1)) {}

  /// Draws a frequency rank, counted from 0, by rejection sampling from the continuous law.
  int64_t draw(uint64_t key) const {
    const auto uniform = [&](uint64_t i) {
      return static_cast<double>(random_bits(key, i) >> 11) * 0x1p-53;
    };
    if (power_ == 1) return static_cast<int64_t>(random_bits(key, 0) % count_);
    for (uint64_t i = 0;; i += 2) {
      const double share = uniform(i) * whole_;
      const double k =
          std::floor(std::exp(power_ == 0 ? share : std::log1p(share * power_) / power_));
      if (uniform(i + 1) * k * area(1 / k) <= first_)
        return std::min(static_cast<int64_t>(k), count_) - 1;
    }
  }

  /// Maps frequency ranks to ids one to one, by multiplying with a prime larger than any count.
  int64_t scatter(int64_t place) const {
    constexpr __uint128_t kPrime = 0x9e3779b97f4a7c55;
    return static_cast<int64_t>((place + 1) * kPrime % count_);
  }

 private:
  /// The area under x^-exponent, from 1 to 1 + width.
  double area(double width) const {
    return power_ == 0 ? std::log1p(width) : std::expm1(power_ * std::log1p(width)) / power_;
  }

  int64_t count_;
  double power_;
  double whole_;
  double first_;
};

}  // namespace tbe
