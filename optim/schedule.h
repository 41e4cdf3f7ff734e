// The learning rate as a function of the step.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "tbe/config.h"

namespace tbe {

/// The rate of update number `step`, counted from 1. The warm-up reaches the full rate at its last
/// step. The decline starts from the full rate and arrives at `end_factor` one step after
/// `total_steps`, so that no step of the run has a rate of zero.
TBE_INLINE double scheduled_rate(const OptimizerConfig& config, int64_t step) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  if (step <= config.warmup_steps) return config.learning_rate * ratio(step, config.warmup_steps);
  if (config.schedule == Schedule::kConstant) return config.learning_rate;
  if (step > config.total_steps) return config.learning_rate * config.end_factor;
  const double done =
      ratio(step - config.warmup_steps - 1, config.total_steps - config.warmup_steps);
  const double left = config.schedule == Schedule::kLinear ? 1 - done : (1 + cos(M_PI * done)) / 2;
  return config.learning_rate * (config.end_factor + (1 - config.end_factor) * left);
}

}  // namespace tbe
