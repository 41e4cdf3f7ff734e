// What code without kernels needs to know of an optimizer's rule.
#pragma once

#include <cstdint>

#include "tbe/config.h"

namespace tbe {

struct RuleShape {
  int element_states = 0;
  int row_states = 0;
  /// The sums over a row that an update takes.
  int sums = 0;

  int64_t state_width(int64_t dim) const { return element_states * dim + row_states; }
};

/// Throws ConfigError for an optimizer that has no rule.
RuleShape rule_shape(OptimizerType type);
/// That of the table's own optimizer.
RuleShape rule_shape(const Config& config, const TableConfig& table);

}  // namespace tbe
