// The arithmetic of every optimizer, written once for floats and for SIMD vectors.
//
// There is no guard and no namespace here. A driver includes this file inside its own namespace,
// so that the rules are compiled for its instruction set, after "optim/clock.h" and after it has
// declared `splat<V>(float)`, `MulAdd(a, b, c)` and `Sqrt(v)` for its type V.
//
// A rule holds no state. For one row, the driver calls
//   1. `add_terms` on every element, if the rule has sums;
//   2. `row_rate` once, with each sum divided by the dim, and the row's own state;
//   3. `update_element` on every element, with that rate and the element's state.

/// Steps 1 and 2 for a rule that treats each element on its own.
struct ElementwiseRule {
  static constexpr int kRowStates = 0;
  static constexpr int kSums = 0;

  static TBE_INLINE float row_rate(const StepScalars& scalars, const float* /*means*/,
                                   float* /*state*/) {
    return scalars.learning_rate;
  }
};

// clang-format off
#include "optim/rules/sgd-inl.h"
#include "optim/rules/adagrad-inl.h"
#include "optim/rules/rowwise_adagrad-inl.h"
#include "optim/rules/adam-inl.h"
// clang-format on

/// Calls `use` with the rule of an optimizer.
template <class Use>
auto with_rule(OptimizerType type, const Use& use) {
  switch (type) {
    case OptimizerType::kAdagrad:
      return use(Adagrad());
    case OptimizerType::kRowwiseAdagrad:
      return use(RowwiseAdagrad());
    case OptimizerType::kAdam:
      return use(Adam());
    case OptimizerType::kSgd:
      break;
  }
  return use(Sgd());
}

/// The gradient as a rule sees it.
template <class V>
TBE_INLINE V with_l2(const StepScalars& scalars, V g, V w) {
  return MulAdd(splat<V>(scalars.l2), w, g);
}

/// The new weight: decayed by `keep`, less the rule's descent.
template <class Rule, class V>
TBE_INLINE V update_element(const StepScalars& scalars, float rate, Factor keep, V g, V w,
                            V* state) {
  const V descent = Rule::descent(scalars, rate, with_l2(scalars, g, w), state);
  return MulAdd(splat<V>(keep.high), w, splat<V>(keep.low) * w - descent);
}
