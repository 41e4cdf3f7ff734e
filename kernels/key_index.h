// The hash table that finds a key's *slot*, which is its row in a shard.
//
// A key's *home* bucket rises with its hash. So the keys of a range of hashes lie together, and one
// scan of that range serves to evict, to expire, and to move them when the index grows. A key whose
// home is full goes to the next bucket with room. Each bucket counts the keys that have passed it,
// so a removal leaves no tombstone.
//
// Where a function takes `Shared`, that type has the operations on words that threads may share:
// `add`, `load`, `exchange`, `claim` and `raise`.
#pragma once

#include <cstdint>

#include "kernels/key_map.h"

namespace tbe {

/// Keys without a row read the first slot, which holds zeros, and send their gradients to the
/// second, which is never read. So the pooling and update kernels need not know of keys.
constexpr uint32_t kZeroSlot = 0;
constexpr uint32_t kDiscardSlot = 1;
constexpr uint32_t kFirstSlot = 2;

struct alignas(16) KeyEntry {
  uint64_t hash = 0;
  /// It is `kZeroSlot` if the entry is empty.
  uint32_t slot = kZeroSlot;
  /// The update that touched it last.
  uint32_t used = 0;
};

/// A bucket is a cache line of entries.
constexpr int kKeyWays = 4;

TBE_INLINE uint64_t multiply_high(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>(__uint128_t{a} * b >> 64);
#endif
}

/// Tells whether an entry holds a key that has not expired.
struct Liveness {
  uint32_t now = 0;
  int32_t oldest = INT32_MAX;

  TBE_INLINE bool operator()(const KeyEntry& entry) const {
    const bool is_young = static_cast<int32_t>(now - entry.used) <= oldest;
    return entry.slot != kZeroSlot && is_young;
  }
};

/// A key's slot, and the number of its entry.
struct KeyPlace {
  uint32_t slot = kZeroSlot;
  uint32_t entry = 0;
};

struct KeyIndex {
  KeyEntry* entries = nullptr;
  /// By bucket. It is 0 for the last one, since there is always room at the end.
  uint32_t* passed = nullptr;
  uint64_t first_hash = 0;
  /// The buckets that all shards of the table would have together, at this one's density.
  uint64_t scale = 0;
  /// While the index grows, hashes whose prefix is below `unmoved` still lie as at `old_scale`.
  uint64_t old_scale = 0;
  uint64_t unmoved = 0;

  TBE_INLINE uint32_t home(uint64_t hash) const {
    return static_cast<uint32_t>(
        multiply_high(hash - first_hash, prefix_of(hash) < unmoved ? old_scale : scale));
  }

  TBE_INLINE KeyPlace find(uint64_t hash, Liveness is_live) const {
    for (uint32_t bucket = home(hash);; ++bucket) {
      for (uint32_t at = bucket * kKeyWays; at < (bucket + 1) * kKeyWays; ++at) {
        if (entries[at].hash == hash && is_live(entries[at])) return {entries[at].slot, at};
      }
      if (passed[bucket] == 0) return {};
    }
  }

  /// Only other insertions may run meanwhile.
  template <class Shared>
  TBE_INLINE void insert(const KeyEntry& entry, uint32_t* end_bucket) const {
    for (uint32_t at = home(entry.hash) * kKeyWays;; ++at) {
      if (Shared::claim(&entries[at].slot, entry.slot)) {
        entries[at].hash = entry.hash;
        entries[at].used = entry.used;
        return;
      }
      if (at % kKeyWays < kKeyWays - 1) continue;
      Shared::add(passed + at / kKeyWays, 1U);
      Shared::raise(end_bucket, at / kKeyWays + 2);
    }
  }

  /// Only scans and other removals may run meanwhile.
  template <class Shared>
  TBE_INLINE void remove(uint32_t at) const {
    entries[at].slot = kZeroSlot;
    for (uint32_t bucket = home(entries[at].hash); bucket < at / kKeyWays; ++bucket)
      Shared::add(passed + bucket, ~0U);
  }

  /// Calls `visit(at)` for each entry that has a key of the range. Of several threads, each takes
  /// every `step`-th entry from its `first` on. They may remove what they visit.
  template <class Visit>
  TBE_INLINE void scan(HashRange range, int64_t first, int64_t step, const Visit& visit) const {
    uint32_t last = home(range.last());
    while (passed[last] != 0) ++last;
    for (int64_t at = int64_t{home(range.first())} * kKeyWays + first;
         at < (int64_t{last} + 1) * kKeyWays; at += step) {
      if (entries[at].slot != kZeroSlot && range.holds(entries[at].hash))
        visit(static_cast<uint32_t>(at));
    }
  }
};

}  // namespace tbe
