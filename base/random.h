// Random numbers that depend only on a key and a counter, not on the plan, thread or backend.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/portable.h"

namespace tbe {

/// Returns 64 random bits for this key and counter, by SplitMix64. They can serve as a new key.
TBE_INLINE uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t x = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// The inverse of `random_bits(0, counter)`.
TBE_INLINE uint64_t counter_of(uint64_t bits) {
  uint64_t x = (bits ^ (bits >> 31) ^ (bits >> 62)) * 0x319642b2d24d8ec3ULL;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96de1b173f119089ULL;
  return (x ^ (x >> 30) ^ (x >> 60)) * 0xf1de83e19937733dULL - 1;
}

/// Returns a weight that is uniform in [-range, range).
TBE_INLINE float random_weight(uint64_t row_key, int64_t column, float range) {
  const auto steps = static_cast<int32_t>(random_bits(row_key, column) >> 40) - (1 << 23);
  return range == 0 ? 0 : static_cast<float>(steps) * (range * 0x1p-23F);  // never -0
}

inline uint64_t random_key(int64_t seed, std::string_view name) {
  uint64_t key = random_bits(seed, name.size());
  for (const char c : name) key = random_bits(key, static_cast<unsigned char>(c));
  return key;
}

}  // namespace tbe
