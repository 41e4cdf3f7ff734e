// The arrays that a shard consists of. The planner counts them, and the table store allocates them.
#pragma once

#include <cstdint>

#include "kernels/shard.h"
#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

struct Storage {
  Storage(const Config& config, const TableConfig& table, int64_t rows, int64_t columns);

  int32_t state_width;
  bool resident;
  RowLayout layout;
  /// This is 0 unless the table is cached.
  int64_t cache_lines = 0;
  /// Only the load's memory and offloaded bytes are set.
  Load load;
};

/// What so many keys of a table take beside their rows.
Load key_load(const TableConfig& table, int64_t keys, bool on_gpus);

}  // namespace tbe
