// An order of the samples that takes no memory, so any rank can start anywhere in it. A resumed run
// depends on it for good.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "base/random.h"

namespace tbe {

class Shuffle {
 public:
  Shuffle(int64_t seed, int64_t epoch, int64_t samples)
      : key_(random_bits(random_key(seed, "shuffle"), epoch)),
        samples_(samples),
        half_bits_(static_cast<int>(std::bit_width(samples_ | 63) + 1) / 2) {}

  /// A Feistel network permutes the numbers of twice `half_bits_`. Applied until it gives a sample
  /// again, it permutes the samples.
  int64_t sample_at(int64_t place) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    auto number = static_cast<uint64_t>(place);
    do {
      uint64_t high = number >> half_bits_;
      uint64_t low = number & mask;
      for (uint64_t round = 0; round < kRounds; ++round)
        high = std::exchange(low, high ^ (random_bits(key_, low * kRounds + round) & mask));
      number = high << half_bits_ | low;
    } while (number >= samples_);
    return static_cast<int64_t>(number);
  }

 private:
  static constexpr uint64_t kRounds = 6;

  uint64_t key_;
  uint64_t samples_;
  int half_bits_;
};

}  // namespace tbe
