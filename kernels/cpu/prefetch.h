#pragma once

#include <cstdint>

namespace tbe::cpu {

constexpr int64_t kLineBytes = 64;
/// How much to have on its way: enough to cover the latency of memory at its full bandwidth.
constexpr int64_t kBytesAhead = 16384;

/// Asks for a cache line. It goes to the L2 cache, which can await far more lines at once than L1.
__attribute__((always_inline)) inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
  asm volatile("");
}

/// Unless the bytes are `aligned`, they may reach into one more line.
__attribute__((always_inline)) inline void prefetch_bytes(const void* from, int64_t bytes,
                                                          bool aligned) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch(static_cast<const char*>(from) + at);
  if (!aligned) prefetch(static_cast<const char*>(from) + bytes - 1);
}

/// Whether rows this far apart, of which the first starts a line, take as few lines as they can.
inline bool lines_up(int64_t stride) {
  return stride % kLineBytes == 0 || kLineBytes % stride == 0;
}

}  // namespace tbe::cpu
