// The step counter, the decay clock, and the numbers that one update derives from them. They live
// in device memory, and kernels read them when they run.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.h"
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
  /// The weight decay that is added to the gradient, and that which a rule applies itself.
  float l2 = 0;
  float own_decay = 0;
  /// The decay factor of a touched row, in a table without stamps.
  Factor keep;
  /// Adam's 1 - beta and 1 / (1 - beta^step).
  float gain1 = 0;
  float gain2 = 0;
  float correction1 = 0;
  float correction2 = 0;
  float momentum = 0;
  float eta = 0;
  float max_norm = 0;
  /// If true, a rate of 0 leaves the weights as they are but still updates the state.
  bool trains_at_zero = false;

  /// A frozen update must write nothing.
  TBE_INLINE bool frozen() const { return learning_rate == 0 && !trains_at_zero; }
};

/// The factors that a rule computes once for a row.
struct RowRates {
  float first = 0;
  float second = 0;
};

/// The factor that brings a row of this squared norm within `max_norm`, which must be set.
TBE_INLINE float shrink_to_norm(const StepScalars& scalars, float square) {
  const float norm = sqrtf(square);
  return norm > scalars.max_norm ? scalars.max_norm / norm : 1;
}

/// The scaling and clipping that each value of a gradient gets first.
struct Conditioning {
  float scale;
  float limit;

  TBE_INLINE explicit Conditioning(const OptimizerConfig& config, double factor = 1,
                                   bool clips = true)
      : scale(static_cast<float>(config.gradient_scale * factor)),
        limit(clips && config.max_gradient > 0 ? static_cast<float>(config.max_gradient)
                                               : INFINITY) {}

  /// A NaN passes through unchanged.
  TBE_INLINE float clip(float scaled) const {
    return scaled > limit ? limit : scaled < -limit ? -limit : scaled;
  }
};

/// Most rows that are read were written so recently that they owe no more than this.
constexpr double kRecentDecay = -1.0 / 16;

TBE_INLINE double recent_decay_factor(double x) {
  const double x2 = x * x;
  const double tail = (1.0 / 24 + x * (1.0 / 120)) + x2 * (1.0 / 720);
  return (1 + x) + x2 * ((0.5 + x * (1.0 / 6)) + x2 * tail);
}

/// The series of exp(x / 1024), and then ten squarings.
TBE_INLINE double old_decay_factor(double x) {
  const double y = (x < -750 ? -750 : x) * (1.0 / 1024);
  double factor = 1;
  for (int term = 16; term > 0; --term) factor = 1 + y * (1.0 / term) * factor;
  for (int squaring = 0; squaring < 10; ++squaring) factor *= factor;
  return factor;
}

/// exp(x) for x <= 0, accurate to 1e-12. It calls no function, so that loops over it become
/// vectors, and a GPU's sums stay in their registers.
TBE_INLINE double decay_factor(double x) {
  return x >= kRecentDecay ? recent_decay_factor(x) : old_decay_factor(x);
}

/// Under `decouple_global` each row is stamped with `now` when written, and the difference since
/// then is the row's pending decay.
struct DecayClock {
  /// The sum of log(1 - rate * decay) over all steps, and over all but the latest.
  double now = 0;
  double before = 0;
  /// The latest step's own factor.
  double keep = 1;
  double lower_bound = 0;
  /// If true, a row that was never stamped has no pending decay.
  bool forgives = false;

  /// The logarithm of a row's pending decay at `time`, before the lower bound.
  TBE_INLINE double owed(double time, double stamp) const {
    return forgives && stamp == 0 ? 0 : time - stamp;
  }

  /// The factors that scale a stored row when it is read, and in the latest step's update.
  TBE_INLINE double pending(double stamp) const { return floored(decay_factor(owed(now, stamp))); }
  TBE_INLINE Factor in_update(double stamp) const {
    return split_factor(keep * floored(decay_factor(owed(before, stamp))));
  }

  TBE_INLINE double floored(double factor) const {
    return factor > lower_bound ? factor : lower_bound;
  }
};

struct Clock {
  int64_t step = 0;
  /// The steps of earlier jobs, after which this one's schedules begin.
  int64_t inherited = 0;
  DecayClock decay;
  StepScalars scalars;
};

/// Begins the next update.
TBE_INLINE void advance(const OptimizerConfig& config, Clock& clock) {
  const int64_t own_step = ++clock.step - clock.inherited;
  const double rate = scheduled_rate(config, own_step);
  const bool l2 = config.weight_decay_mode == DecayMode::kL2;
  const bool own = has_trait(config.type, kOwnDecay);
  const double shrink = l2 || own ? 0 : rate * config.weight_decay;
  const double before = clock.decay.now;
  clock.decay = {.now = own_step < config.decay_start_step ? before : before + log1p(-shrink),
                 .before = before,
                 .keep = 1 - shrink,
                 .lower_bound = config.decay_lower_bound,
                 .forgives = !config.decay_untouched};
  const auto step = static_cast<double>(clock.step);
  clock.scalars = {.learning_rate = static_cast<float>(rate),
                   .eps = static_cast<float>(config.eps),
                   .l2 = l2 ? static_cast<float>(config.weight_decay) : 0,
                   .own_decay = own ? static_cast<float>(config.weight_decay) : 0,
                   .keep = split_factor(1 - shrink),
                   .gain1 = static_cast<float>(1 - config.beta1),
                   .gain2 = static_cast<float>(1 - config.beta2),
                   .correction1 = static_cast<float>(1 / (1 - pow(config.beta1, step))),
                   .correction2 = static_cast<float>(1 / (1 - pow(config.beta2, step))),
                   .momentum = static_cast<float>(config.momentum),
                   .eta = static_cast<float>(config.eta),
                   .max_norm = static_cast<float>(config.max_norm)};
}

}  // namespace tbe
