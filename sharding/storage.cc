#include "sharding/storage.h"

#include <algorithm>
#include <cmath>

#include "config/hyperparameters.h"
#include "kernels/cache.h"
#include "optim/rule_shape.h"

namespace tbe {

Storage::Storage(const Config& config, const TableConfig& table, int64_t rows, int64_t columns)
    : state_width(static_cast<int32_t>(rule_shape(config, table).state_width(columns))),
      resident(table.placement == Placement::kResident),
      layout((resident ? RowLayout::apart : RowLayout::records)(
          weight_bytes(table.precision, columns), state_width, has_stamps(config.optimizer),
          rows)) {
  const auto count = static_cast<double>(rows);
  load.buffers = static_cast<double>(Marks::words_for(rows) * sizeof(uint32_t));
  if (resident) {
    const double stamp = layout.stamp_stride > 0 ? sizeof(double) : 0;
    const bool shared = layout.stamp_stride > stamp;
    load = {.weights = count * layout.weights_stride,
            .state = count * (layout.state_stride - (shared ? stamp : 0)),
            .stamps = count * stamp,
            .buffers = load.buffers};
    return;
  }
  load.offloaded = static_cast<double>(layout.bytes);
  if (table.placement != Placement::kCached || rows == 0) return;
  cache_lines = std::clamp<int64_t>(std::llround(config.cache.fraction * count), 1, kMaxCacheLines);
  load.cache = count * sizeof(uint32_t) +
               static_cast<double>(cache_lines * (layout.weights_stride + sizeof(CacheLine)));
}

Load key_load(const TableConfig& table, int64_t keys, bool on_gpus) {
  if (!table.has_keys()) return {};
  // An index of 17 bytes for an entry is at least 60% full. A free slot takes 4, and the list of
  // the keys that have left takes 2.
  const double index = 17 / 0.6 + 4 + 2;
  const double uses = table.eviction == Eviction::kLfu ? 4 : 0;
  const double seed = table.precision != Precision::kFp32 && table.stochastic_rounding ? 4 : 0;

  // A save lists the keys in the host's memory.
  const double listed = on_gpus ? 0 : 16 + uses;
  const auto count = static_cast<double>(keys);
  return {.state = count * (index + uses + seed), .buffers = count * listed};
}

}  // namespace tbe
