// What the kernels count for each table, in device memory.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace tbe {

using Total = unsigned long long;  // NOLINT(google-runtime-int): the type that CUDA adds atomically

/// Rows are counted once a batch.
struct CacheTally {
  Total hits;
  Total misses;
  Total evictions;
  /// The misses before the running prefetch, and where its list starts.
  uint64_t missed_before;
  int64_t first_move;
  /// The misses before the cache was last empty.
  uint64_t missed_at_reset;

  TBE_INLINE int64_t moves() const { return static_cast<int64_t>(misses - missed_before); }
};

/// Of a key table's shard.
struct KeyTally {
  Total lookups;
  /// The lookups that found no row.
  Total missed;
  Total made;
  Total evicted;
  Total expired;
  Total dropped;
  /// The slots that have ever had a key, and those of them that are free again.
  Total slots;
  Total free_slots;
  /// The keys that have left since the last save, and those of them that `KeyTable::released`
  /// lacks.
  Total released;
  Total unlisted;
  /// The table's updates, modulo 2^32.
  uint32_t now;
  /// No key that has been pushed out of its bucket lies in this one, or beyond it.
  uint32_t end_bucket;

  /// It includes keys that have expired and have not been removed yet.
  int64_t held() const { return static_cast<int64_t>(slots - free_slots); }
};

struct TableTally {
  CacheTally cache;
  KeyTally keys;
  /// The distinct rows of each update that took place.
  Total updated_rows;
  /// It counts those in this rank's own batches.
  Total bad_ids;
};

}  // namespace tbe
