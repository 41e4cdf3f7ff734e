// Shampoo's arithmetic on one element, for every device (docs/shampoo.md has the formulas).
#pragma once

#include <cmath>
#include <cstdint>

#include "dense/shampoo/blocks.h"
#include "kernels/skip_flag.h"

namespace tbe::shampoo {

/// A norm adds up in this many sums, each with one writer, so that it repeats bit for bit.
constexpr int kParts = 64;

struct Squares {
  double grafted = 0;
  double preconditioned = 0;
};

/// One side of a block. Both matrices are [dim, dim], and only a factor's lower triangle counts.
struct Side {
  int64_t dim;
  float* factor;
  float* root;
};

/// A block's arrays, all in device memory.
struct BlockView {
  BlockShape shape;
  /// These two point into the caller's arrays, with rows `stride` apart. All others are contiguous.
  float* weights = nullptr;
  const float* gradient = nullptr;
  int64_t stride = 0;
  float* direction = nullptr;
  /// Only the block's owner has these.
  float* state = nullptr;
  float* scratch = nullptr;
  Squares* squares = nullptr;

  static constexpr int kScratchArrays = 3;

  TBE_INLINE float* average() const { return state; }
  TBE_INLINE float* second_moment() const { return state + shape.elements(); }
  TBE_INLINE float* momentum() const { return state + 2 * shape.elements(); }
  TBE_INLINE Side right() const { return side_at(state + 3 * shape.elements(), shape.columns); }
  TBE_INLINE Side left() const {
    return side_at(right().root + shape.columns * shape.columns, shape.left_dim());
  }

  /// The gradient, weighted so that its products can be added to the factors as they are.
  TBE_INLINE float* weighted() const { return scratch; }
  /// The average, corrected for its bias; that times the left root; and that times the right one.
  TBE_INLINE float* filtered() const { return scratch + shape.elements(); }
  TBE_INLINE float* half_done() const {
    return shape.of_vector ? filtered() : scratch + 2 * shape.elements();
  }
  TBE_INLINE float* preconditioned() const { return scratch; }

 private:
  TBE_INLINE static Side side_at(float* first, int64_t dim) {
    return {dim, first, first + dim * dim};
  }
};

/// What all elements share in one update.
struct Rule {
  StepScalars scalars;
  /// The square root of the factors' gain.
  float weight = 0;
  /// The second moment loses this share of itself, and gains this share of a square.
  float moment_loss = 0;
  float moment_gain = 0;
  /// The grafted direction is the filtered gradient over sqrt(moment * correction) + eps.
  float moment_correction = 0;
  float moment_eps = 1;
  bool nesterov = false;

  /// Leaves the grafted direction in `direction`.
  TBE_INLINE void observe(float g, float& average, float& moment, float& weighted, float& filtered,
                          float& direction) const {
    weighted = weight * g;
    average += scalars.gain1 * (g - average);
    filtered = average * scalars.correction1;
    moment += moment_gain * g * g - moment_loss * moment;
    direction = filtered / (sqrtf(moment * moment_correction) + moment_eps);
  }

  /// Adds decay and momentum to a direction.
  TBE_INLINE float finish(float direction, float w, float& momentum) const {
    const float decayed = direction + scalars.own_decay * w;
    momentum = scalars.momentum * momentum + decayed;
    return nesterov ? decayed + scalars.momentum * momentum : momentum;
  }
};

/// Begins an update or, if the skip flag is set, freezes it.
TBE_INLINE Rule begin_update(const Optimizers& optimizer) {
  optimizer.begin(0);
  const OptimizerConfig& config = *optimizer.configs;
  const Clock& clock = *optimizer.clocks;
  Rule rule{.scalars = clock.scalars, .nesterov = config.nesterov};
  rule.weight = sqrtf(clock.scalars.gain2);
  if (config.grafting == Grafting::kSgd) return rule;
  const bool sums = config.grafting == Grafting::kAdagrad;
  rule.moment_loss = sums ? 0 : static_cast<float>(1 - config.grafting_beta2);
  rule.moment_gain = sums ? 1 : rule.moment_loss;
  const double bias = config.grafting == Grafting::kAdam
                          ? pow(config.grafting_beta2, static_cast<double>(clock.step))
                          : 0;
  rule.moment_correction = static_cast<float>(1 / (1 - bias));
  rule.moment_eps = clock.scalars.eps;
  return rule;
}

/// The factor that gives the preconditioned direction the length of the grafted one. If it is 0, as
/// when a block has no roots yet, the grafted direction is used instead.
TBE_INLINE float graft_scale(const Squares* parts) {
  Squares sum;
  for (int part = 0; part < kParts; ++part) {
    sum.grafted += parts[part].grafted;
    sum.preconditioned += parts[part].preconditioned;
  }
  const auto scale = static_cast<float>(sqrt(sum.grafted / sum.preconditioned));
  return scale < INFINITY ? scale : 0;
}

}  // namespace tbe::shampoo
