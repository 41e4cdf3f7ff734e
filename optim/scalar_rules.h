// The rules on plain floats.
#pragma once

#include <cmath>
#include <cstdint>

#include "optim/clock.h"

namespace tbe {
namespace scalar {

// NOLINTBEGIN(readability-identifier-naming): the rules use Highway's names.
TBE_INLINE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
TBE_INLINE float Sqrt(float a) { return sqrtf(a); }
// NOLINTEND(readability-identifier-naming)

template <class V>
TBE_INLINE V splat(float value) {
  return value;
}

#include "optim/rules-inl.h"

/// Step 3 of a rule for an element whose states lie `stride` apart.
template <class Rule>
TBE_INLINE float update_at(const StepScalars& scalars, RowRates rates, Factor keep, float g,
                           float w, float* state, int64_t stride) {
  float own[Rule::kElementStates + 1] = {};
  for (int s = 0; s < Rule::kElementStates; ++s) own[s] = state[s * stride];
  const float updated = update_element<Rule>(scalars, rates, keep, g, w, own);
  for (int s = 0; s < Rule::kElementStates; ++s) state[s * stride] = own[s];
  return updated;
}

}  // namespace scalar
}  // namespace tbe
