// The rules on plain floats, and what each of them stores.
#pragma once

#include <cmath>
#include <cstdint>

#include "optim/clock.h"

namespace tbe {
namespace scalar {

// NOLINTBEGIN(readability-identifier-naming): the rules use Highway's names.
TBE_INLINE float MulAdd(float a, float b, float c) { return a * b + c; }
TBE_INLINE float Sqrt(float a) { return sqrtf(a); }
// NOLINTEND(readability-identifier-naming)

template <class V>
TBE_INLINE V splat(float value) {
  return value;
}

#include "optim/rules-inl.h"

}  // namespace scalar

/// Floats of optimizer state for a row: each per-element state as `dim` values, then the row's own.
inline int64_t state_width(OptimizerType type, int64_t dim) {
  return scalar::with_rule(
      type, [dim]<class Rule>(Rule) { return Rule::kElementStates * dim + Rule::kRowStates; });
}

inline bool has_stamps(const OptimizerConfig& config) {
  return config.weight_decay_mode == DecayMode::kDecoupleGlobal;
}

}  // namespace tbe
