// LAMB with one v for the row, which follows mean(g^2). Then u = a m + decay w for a scalar a, and
// the norm of u comes from sums that need no a, which spares a pass.

struct PartialRowwiseLamb : BasicRule {
  static constexpr int kElementStates = 1;
  static constexpr int kRowStates = 1;
  static constexpr int kSums = 4;

  template <class V>
  static TBE_INLINE void add_terms(const StepScalars& scalars, V g, V w, const V* state, V* sums) {
    const V m = follow(scalars.gain1, g, state[0]);
    sums[0] = MulAdd(g, g, sums[0]);
    sums[1] = MulAdd(m, m, sums[1]);
    sums[2] = MulAdd(m, w, sums[2]);
    sums[3] = MulAdd(w, w, sums[3]);
  }

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* means,
                                       float* state) {
    const float a = partial_adam_factor(scalars, means[0], state[0]);
    const float decay = scalars.own_decay;
    const float u_squared = a * (a * means[1] + 2 * decay * means[2]) + decay * decay * means[3];
    const float rate = scalars.learning_rate * trust_ratio(means[3], u_squared);
    return {rate * a, rate * decay};
  }

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V w, V* state) {
    state[0] = follow(scalars.gain1, g, state[0]);
    return MulAdd(splat<V>(rates.first), state[0], splat<V>(rates.second) * w);
  }
};
