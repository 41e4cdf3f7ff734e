// Adam with one v for the row, which follows mean(g^2).

struct PartialRowwiseAdam : BasicRule {
  static constexpr int kElementStates = 1;
  static constexpr int kRowStates = 1;
  static constexpr int kSums = 1;

  template <class V>
  static TBE_INLINE void add_terms(const StepScalars& /*scalars*/, V g, V /*w*/, const V* /*state*/,
                                   V* sums) {
    sums[0] = MulAdd(g, g, sums[0]);
  }

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* means,
                                       float* state) {
    return {scalars.learning_rate * partial_adam_factor(scalars, means[0], state[0])};
  }

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V /*w*/, V* state) {
    state[0] = follow(scalars.gain1, g, state[0]);
    return splat<V>(rates.first) * state[0];
  }
};
