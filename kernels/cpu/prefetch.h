#pragma once

#include <cstdint>

namespace tbe::cpu {

constexpr int64_t kLineFloats = 16;
/// How much to have on its way: enough to cover the latency of memory at its full bandwidth.
constexpr int64_t kFloatsAhead = 4096;

/// Asks for a cache line. It goes to the L2 cache, which can await far more lines at once than L1.
__attribute__((always_inline)) inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
  asm volatile("");
}

/// Asks for `width` floats. Unless they start on a line, they may reach into one more.
__attribute__((always_inline)) inline void prefetch_floats(const float* from, int64_t width,
                                                           bool aligned) {
  for (int64_t column = 0; column < width; column += kLineFloats) prefetch(from + column);
  if (!aligned) prefetch(from + width - 1);
}

}  // namespace tbe::cpu
