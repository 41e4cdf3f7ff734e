// The arithmetic of every optimizer, written once for floats and for SIMD vectors.
//
// There is no guard and no namespace here. A driver includes this file inside its own namespace,
// so that the rules are compiled for its instruction set, after "optim/clock.h" and after it has
// declared `splat<V>(float)`, `MulAdd(a, b, c)` and `Sqrt(v)` for its type V.
//
// A rule holds no state. For one row, the driver calls
//   1. `add_terms` on every element, if the rule has sums;
//   2. `row_rates` once, with each sum divided by the dim, and the row's own state;
//   3. `descent` on every element, with those rates and the element's state.
// Lanes past a row's end hold zeros, and their terms must be zero too.

/// The defaults of a rule: no state, no sums, and a step down the gradient.
struct BasicRule {
  static constexpr int kElementStates = 0;
  static constexpr int kRowStates = 0;
  static constexpr int kSums = 0;

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* /*means*/,
                                       float* /*state*/) {
    return {scalars.learning_rate};
  }

  template <class V>
  static TBE_INLINE V descent(const StepScalars& /*scalars*/, RowRates rates, V g, V /*w*/,
                              V* /*state*/) {
    return splat<V>(rates.first) * g;
  }
};

/// A moving average, moved `gain` of the way to `value`.
template <class V>
TBE_INLINE V follow(float gain, V value, V average) {
  return MulAdd(splat<V>(gain), value - average, average);
}

/// Moves Adam's two moments on, and returns m' / (sqrt(v') + eps), the primes for bias correction.
template <class V>
TBE_INLINE V adam_direction(const StepScalars& scalars, V g, V* moments) {
  moments[0] = follow(scalars.gain1, g, moments[0]);
  moments[1] = follow(scalars.gain2, g * g, moments[1]);
  const V root = Sqrt(moments[1] * splat<V>(scalars.correction2));
  return splat<V>(scalars.correction1) * moments[0] / (root + splat<V>(scalars.eps));
}

/// Adam with one second moment for the row. Updates it, and returns the first moment's factor.
TBE_INLINE float partial_adam_factor(const StepScalars& scalars, float mean_square, float& moment) {
  moment += scalars.gain2 * (mean_square - moment);
  return scalars.correction1 / (sqrtf(moment * scalars.correction2) + scalars.eps);
}

/// The ratio of two norms, from their squares. It is 1 where either is 0.
TBE_INLINE float trust_ratio(float above, float below) {
  return above > 0 && below > 0 ? sqrtf(above) / sqrtf(below) : 1;
}

#include "optim/each_rule-inl.h"

/// Calls `use` with the rule of an optimizer.
template <class Use>
auto with_rule(OptimizerType type, const Use& use) {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TBE_USE_RULE(rule, name, traits) \
  if (type == OptimizerType::k##rule) return use(rule());
  TBE_OPTIMIZERS(TBE_USE_RULE)
#undef TBE_USE_RULE
  __builtin_unreachable();
}

/// The gradient with the L2 term added, which is how a rule gets it.
template <class V>
TBE_INLINE V with_l2(const StepScalars& scalars, V g, V w) {
  return MulAdd(splat<V>(scalars.l2), w, g);
}

/// The new weight: decayed by `keep`, less the rule's descent.
template <class Rule, class V>
TBE_INLINE V update_element(const StepScalars& scalars, RowRates rates, Factor keep, V g, V w,
                            V* state) {
  const V descent = Rule::descent(scalars, rates, with_l2(scalars, g, w), w, state);
  return MulAdd(splat<V>(keep.high), w, splat<V>(keep.low) * w - descent);
}
