#include "kernels/cpu/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace tbe::cpu {
namespace {

// The counters of all digits, and the lines that one pass writes to, stay in the nearest caches.
constexpr int kMaxDigitBits = 11;

// Least significant digit first, and only over the bits that a row can have. The buffers trade
// places with each pass.
template <int kPasses>
void radix_sort(Use*& uses, Use*& spare, int64_t count, int bits) {
  const int digit_bits = (bits + kPasses - 1) / kPasses;
  const uint32_t digits = 1U << digit_bits;
  const auto digit = [=](Use use, int pass) {
    return (use >> (32 + pass * digit_bits)) & (digits - 1);
  };
  std::array<std::array<uint32_t, 1 << kMaxDigitBits>, kPasses> next;  // NOLINT(*-member-init)
  for (auto& counters : next) std::fill_n(counters.begin(), digits, 0);
  for (int64_t i = 0; i < count; ++i) {
    for (int pass = 0; pass < kPasses; ++pass) ++next[pass][digit(uses[i], pass)];
  }
  for (int pass = 0; pass < kPasses; ++pass) {
    uint32_t* place = next[pass].data();
    std::exclusive_scan(place, place + digits, place, 0U);
    const Use* from = uses;
    Use* to = spare;
    for (int64_t i = 0; i < count; ++i) to[place[digit(from[i], pass)]++] = from[i];
    std::swap(uses, spare);
  }
}

}  // namespace

SortedUses sort_uses(Use* uses, Use* spare, int64_t count, int64_t rows) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(rows - 1)));
  if (count < 48) {
    std::sort(uses, uses + count);
  } else if (bits <= kMaxDigitBits) {
    radix_sort<1>(uses, spare, count, bits);
  } else if (bits <= 2 * kMaxDigitBits) {
    radix_sort<2>(uses, spare, count, bits);
  } else {
    radix_sort<3>(uses, spare, count, bits);
  }
  // This avoids a branch, which skewed ids would make unpredictable.
  int64_t last = 0;
  uint32_t previous = row_of(uses[0]);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t row = row_of(uses[i]);
    last += row != previous ? 1 : 0;
    spare[last] = make_use(row, static_cast<uint32_t>(i + 1));
    previous = row;
  }
  return {uses, spare, last + 1};
}

}  // namespace tbe::cpu
