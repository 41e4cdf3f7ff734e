// One s for the row:  s += mean(g^2);  w -= rate * g / (sqrt(s) + eps)

struct RowwiseAdagrad : BasicRule {
  static constexpr int kRowStates = 1;
  static constexpr int kSums = 1;

  template <class V>
  static TBE_INLINE void add_terms(const StepScalars& /*scalars*/, V g, V /*w*/, const V* /*state*/,
                                   V* sums) {
    sums[0] = MulAdd(g, g, sums[0]);
  }

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* means,
                                       float* state) {
    state[0] += means[0];
    return {scalars.learning_rate / (sqrtf(state[0]) + scalars.eps)};
  }
};
