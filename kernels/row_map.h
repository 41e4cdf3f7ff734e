// The one map between the rows and columns of a table and those of its shards.
#pragma once

#include <cstdint>
#include <numeric>

#include "base/portable.h"

namespace tbe {

struct RowAddress {
  int32_t shard = 0;
  /// The row's number within that shard.
  int64_t row = 0;
};

/// The numbers `first`, `first + step` and so on.
struct Slice {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;

  TBE_INLINE int64_t operator[](int64_t index) const { return first + index * step; }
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

  /// Those of the table's first `rows` rows that the shard holds.
  TBE_INLINE Slice rows_of(int32_t shard, int64_t rows) const {
    return {shard, (rows - shard + shards - 1) / shards, shards};
  }
};

/// The slices lie side by side, and are as even as they can be in whole units. A unit is four
/// columns if each slice can have such units, since GPUs move those at once, and otherwise one.
struct ColumnMap {
  int32_t columns = 0;
  int32_t slices = 1;

  TBE_INLINE int32_t first_of(int32_t slice) const {
    const int64_t unit = columns % 4 == 0 && columns / 4 >= slices ? 4 : 1;
    return static_cast<int32_t>(columns / unit * slice / slices * unit);
  }
  TBE_INLINE int32_t width_of(int32_t slice) const { return first_of(slice + 1) - first_of(slice); }
};

/// How rows pass from one map's shards to another's. With g as the greatest common divisor of their
/// numbers, the rows of an old shard go in turn to the new shards that equal it modulo g. Those new
/// shards form a *team*.
struct Remap {
  RowMap from;
  RowMap to;
  int32_t teams = std::gcd(from.shards, to.shards);

  /// The team of a new shard, and the old shards whose rows go to that team.
  Slice team_of(int32_t shard) const { return {shard % teams, to.shards / teams, teams}; }
  Slice sources_of(int32_t shard) const { return {shard % teams, from.shards / teams, teams}; }
  int32_t place_in_team(int32_t shard) const { return shard / teams; }

  /// Of some consecutive rows of an old shard: where the first one goes in its new shard, together
  /// with the later ones that go to that shard too.
  Slice destination(int64_t first_table_row, int64_t rows) const {
    return {to.locate(first_table_row).row, (rows - 1) / (to.shards / teams) + 1,
            from.shards / teams};
  }
};

}  // namespace tbe
