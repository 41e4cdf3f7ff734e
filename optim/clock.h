// The step counter, the decay clock, and the numbers that one update derives from them. They live
// in backend memory, and kernels read them when they run.
#pragma once

#include <cmath>
#include <cstdint>

#include "optim/portable.h"
#include "optim/schedule.h"
#include "tbe/config.h"

namespace tbe {

/// A factor as the sum of two floats. One float rounds 1 - 5e-5 by 0.06% of the decay, in the same
/// direction at every step.
struct Factor {
  float high = 1;
  float low = 0;
};

TBE_INLINE Factor split_factor(double value) {
  const auto high = static_cast<float>(value);
  return {high, static_cast<float>(value - high)};
}

/// What all rows of a table share in one update.
struct StepScalars {
  float learning_rate = 0;
  float eps = 0;
  /// The share of the weights that joins the gradient.
  float l2 = 0;
  /// What a touched row is scaled by, where it has no stamp to tell.
  Factor keep;
  /// Adam's 1 - beta and 1 / (1 - beta^step).
  float gain1 = 0;
  float gain2 = 0;
  float correction1 = 0;
  float correction2 = 0;
};

struct Clock {
  int64_t step = 0;
  /// The sum of log(1 - rate * decay) over all steps. Under `decouple_global` each row is stamped
  /// with it when written, and the difference since then is the decay that the row still owes.
  double decay = 0;
  StepScalars scalars;
};

/// Begins the next update.
TBE_INLINE void advance(const OptimizerConfig& config, Clock& clock) {
  const double rate = scheduled_rate(config, ++clock.step);
  const bool l2 = config.weight_decay_mode == DecayMode::kL2;
  const double shrink = l2 ? 0 : rate * config.weight_decay;
  clock.decay += log1p(-shrink);
  StepScalars& scalars = clock.scalars;
  scalars.learning_rate = static_cast<float>(rate);
  scalars.eps = static_cast<float>(config.eps);
  scalars.l2 = l2 ? static_cast<float>(config.weight_decay) : 0;
  scalars.keep = split_factor(1 - shrink);
  if (config.type == OptimizerType::kAdam) {
    const auto step = static_cast<double>(clock.step);
    scalars.gain1 = static_cast<float>(1 - config.beta1);
    scalars.gain2 = static_cast<float>(1 - config.beta2);
    scalars.correction1 = static_cast<float>(1 / (1 - pow(config.beta1, step)));
    scalars.correction2 = static_cast<float>(1 / (1 - pow(config.beta2, step)));
  }
}

/// What a row written at `stamp` must be scaled by to be current at `now`.
TBE_INLINE double pending_decay(double now, double stamp) {
  const double x = now - stamp;
  if (x < -1.0 / 16) return exp(x);
  // Most rows that are read were written recently. For them the series is good to 1e-12, and
  // needs no call.
  const double x2 = x * x;
  const double tail = (1.0 / 24 + x * (1.0 / 120)) + x2 * (1.0 / 720);
  return (1 + x) + x2 * ((0.5 + x * (1.0 / 6)) + x2 * tail);
}

}  // namespace tbe
