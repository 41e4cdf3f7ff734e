// Orders of the samples that take no memory, so any rank can start anywhere in them. A resumed run
// depends on them for good.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/random.h"

namespace tbe {

class Permutation {
 public:
  Permutation(uint64_t key, int64_t size)
      : key_(key), size_(size), half_bits_(static_cast<int>(std::bit_width(size_ | 63) + 1) / 2) {}

  /// A Feistel network permutes the numbers of twice `half_bits_`. Applied until it gives a number
  /// below the size again, it permutes those.
  int64_t at(int64_t place) const {
    return walk(place, [this](uint64_t& high, uint64_t& low) {
      for (uint64_t round = 0; round < kRounds; ++round)
        high = std::exchange(low, high ^ mixed(low, round));
    });
  }
  int64_t place_of(int64_t item) const {
    return walk(item, [this](uint64_t& high, uint64_t& low) {
      for (uint64_t round = kRounds; round-- > 0;)
        low = std::exchange(high, low ^ mixed(high, round));
    });
  }

 private:
  static constexpr uint64_t kRounds = 6;

  uint64_t mask() const { return (uint64_t{1} << half_bits_) - 1; }
  uint64_t mixed(uint64_t half, uint64_t round) const {
    return random_bits(key_, half * kRounds + round) & mask();
  }

  int64_t walk(uint64_t number, const auto& network) const {
    do {
      uint64_t high = number >> half_bits_;
      uint64_t low = number & mask();
      network(high, low);
      number = high << half_bits_ | low;
    } while (number >= size_);
    return static_cast<int64_t>(number);
  }

  uint64_t key_;
  uint64_t size_;
  int half_bits_;
};

/// The order of one epoch. It depends on the number of samples, and not on how files hold them.
///
/// Samples that fit in one *window* are permuted as a whole. Others are cut into kStripes equal
/// *stripes*, starting at a random sample and going round the end. Each window takes the next block
/// of every stripe, and permutes those. So the files are read straight on, at a few places.
class Shuffle {
 public:
  static constexpr int64_t kStripes = 16;

  Shuffle(int64_t seed, int64_t epoch, int64_t samples, int64_t most_in_window)
      : key_(random_bits(random_key(seed, "shuffle"), epoch)),
        samples_(samples),
        window_(divide_up(divide_up(samples, divide_up(samples, most_in_window)), kStripes) *
                kStripes),
        start_(static_cast<int64_t>(key_ % samples)) {}

  int64_t windows() const { return divide_up(samples_, window_); }
  /// The first place of a window. That of the one after the last is the number of samples.
  int64_t begin_of(int64_t window) const { return std::min(samples_, window * window_); }
  int64_t window_of(int64_t place) const { return place / window_; }

  /// A window's samples are its *members*. They have the numbers of its places, and are dealt to
  /// the stripes in turn.
  int64_t sample_of(int64_t member) const {
    if (window_ >= samples_) return member;
    const int64_t stripe = member % kStripes;
    const int64_t begin = stripe * (samples_ / kStripes) + std::min(stripe, samples_ % kStripes);
    return (start_ + begin + member / kStripes) % samples_;
  }
  int64_t place_of(int64_t member) const {
    const int64_t window = window_of(member);
    return begin_of(window) + permutation(window).place_of(member - begin_of(window));
  }
  int64_t sample_at(int64_t place) const {
    const int64_t window = window_of(place);
    return sample_of(begin_of(window) + permutation(window).at(place - begin_of(window)));
  }

 private:
  static int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }

  Permutation permutation(int64_t window) const {
    return {window == 0 ? key_ : random_bits(~key_, window),
            begin_of(window + 1) - begin_of(window)};
  }

  uint64_t key_;
  int64_t samples_;
  int64_t window_;
  int64_t start_;
};

}  // namespace tbe
