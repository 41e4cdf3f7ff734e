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
  if (resident) {
    const double stamp = layout.stamp_stride > 0 ? sizeof(double) : 0;
    const bool shared = layout.stamp_stride > stamp;
    load = {.weights = count * layout.weights_stride,
            .state = count * (layout.state_stride - (shared ? stamp : 0)),
            .stamps = count * stamp};
    return;
  }
  load.offloaded = static_cast<double>(layout.bytes);
  if (table.placement != Placement::kCached || rows == 0) return;
  cache_lines = std::clamp<int64_t>(std::llround(config.cache.fraction * count), 1, kMaxCacheLines);
  load.cache = count * sizeof(uint32_t) +
               static_cast<double>(cache_lines * (layout.weights_stride + sizeof(CacheLine)));
}

}  // namespace tbe
