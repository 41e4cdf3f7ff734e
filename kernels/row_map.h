// The one map between the rows of a table and the rows of its shards.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace tbe {

struct RowAddress {
  int32_t shard = 0;
  /// The row's number within that shard.
  int64_t row = 0;
};

/// The shards take the rows in turn: row r is row `r / shards` of shard `r % shards`. That stays
/// balanced when ids are sorted by frequency.
struct RowMap {
  int32_t shards = 1;

  TBE_INLINE RowAddress locate(uint64_t table_row) const {
    const auto count = static_cast<uint32_t>(shards);
#ifdef __CUDA_ARCH__
    const uint64_t row = count == 1 ? table_row : table_row / count;
#else
    // Many processors divide 32-bit numbers several times faster.
    const uint64_t row =
        table_row <= UINT32_MAX ? static_cast<uint32_t>(table_row) / count : table_row / count;
#endif
    return {static_cast<int32_t>(table_row - row * count), static_cast<int64_t>(row)};
  }

  TBE_INLINE int64_t table_row(RowAddress address) const {
    return address.shard + address.row * shards;
  }

  /// How many of the table's first `rows` rows the shard holds.
  TBE_INLINE int64_t rows_of(int32_t shard, int64_t rows) const {
    return (rows - shard + shards - 1) / shards;
  }
};

}  // namespace tbe
