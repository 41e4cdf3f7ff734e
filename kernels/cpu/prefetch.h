#pragma once

#include <cstdint>

namespace tbe::cpu {

constexpr int64_t kLineBytes = 64;
/// How much to have on its way: enough to cover the latency of memory at its full bandwidth.
constexpr int64_t kBytesAhead = 16384;
/// How far to look ahead among the vectors of a block, which lie a whole sample apart, and among
/// the gradients of sorted uses.
constexpr int64_t kPiecesAhead = 8;
constexpr int64_t kUsesAhead = 24;
/// The same for a stamp. The slot that says where a cached row lies is needed that much earlier
/// again.
constexpr int64_t kStampsAhead = 32;

/// Asks for a cache line. It goes to the L2 cache, which can await far more lines at once than L1.
__attribute__((always_inline)) inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
  asm volatile("");
}

__attribute__((always_inline)) inline void prefetch_bytes(const void* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch(static_cast<const char*>(from) + at);
  prefetch(static_cast<const char*>(from) + bytes - 1);
}

/// Whether rows this far apart, of which the first starts a line, take as few lines as they can.
inline bool lines_up(int64_t stride) {
  return stride % kLineBytes == 0 || kLineBytes % stride == 0;
}

}  // namespace tbe::cpu
