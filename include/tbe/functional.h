// The optimizers as free functions over the caller's own arrays in host memory. They keep no state,
// so any number of threads may call them on distinct parameters. They apply a gradient as it is,
// finite or not.
#pragma once

#include <cstdint>
#include <span>

#include "tbe/config.h"
#include "tbe/error.h"

namespace tbe {

/// Floats of state for a row: each per-element state as `dim` values, then the row's own.
int64_t state_width(OptimizerType type, int64_t dim);

struct Parameters {
  /// [rows, dim].
  std::span<float> weights;
  /// [rows, state_width], all zero before the first step.
  std::span<float> state;
  /// What the row-wise rules, LAMB, LARS and `max_norm` take for a row.
  int64_t dim = 1;
};

/// Takes update number `step`, counted from 1, on every row. `gradient` is shaped like the weights.
/// Throws ConfigError or InputError, and then has changed nothing.
void update_dense(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                  std::span<const float> gradient);

/// The same on the named rows only, with a row of `gradient` for each. A row named more than once
/// gets one update, by the sum. `decouple_global` is refused, since it needs a clock and stamps.
void update_sparse(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                   std::span<const int64_t> rows, std::span<const float> gradient);

}  // namespace tbe
