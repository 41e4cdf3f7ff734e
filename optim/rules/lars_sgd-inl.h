// r = rate * eta |w| / (|g| + decay |w|);  m = momentum * m + r (g + decay w);  w -= m

struct LarsSgd : BasicRule {
  static constexpr int kElementStates = 1;
  static constexpr int kSums = 2;

  template <class V>
  static TBE_INLINE void add_terms(const StepScalars& /*scalars*/, V g, V w, const V* /*state*/,
                                   V* sums) {
    sums[0] = MulAdd(w, w, sums[0]);
    sums[1] = MulAdd(g, g, sums[1]);
  }

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* means,
                                       float* /*state*/) {
    const float w = sqrtf(means[0]);
    const float g = sqrtf(means[1]);
    return {scalars.learning_rate *
            (w > 0 && g > 0 ? scalars.eta * w / (g + scalars.own_decay * w) : 1)};
  }

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V w, V* state) {
    const V push = splat<V>(rates.first) * MulAdd(splat<V>(scalars.own_decay), w, g);
    state[0] = MulAdd(splat<V>(scalars.momentum), state[0], push);
    return state[0];
  }
};
