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

struct TableTally {
  CacheTally cache;
  /// The distinct rows of each update that took place.
  Total updated_rows;
  /// It counts those in this rank's own batches.
  Total bad_ids;
};

}  // namespace tbe
