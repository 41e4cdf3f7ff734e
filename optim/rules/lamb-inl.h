// u = Adam's direction + decay * w;  w -= rate * (|w| / |u|) * u

struct Lamb : BasicRule {
  static constexpr int kElementStates = 2;
  static constexpr int kSums = 2;

  template <class V>
  static TBE_INLINE V direction(const StepScalars& scalars, V g, V w, V* moments) {
    return MulAdd(splat<V>(scalars.own_decay), w, adam_direction(scalars, g, moments));
  }

  template <class V>
  static TBE_INLINE void add_terms(const StepScalars& scalars, V g, V w, const V* state, V* sums) {
    V moments[] = {state[0], state[1]};
    const V u = direction(scalars, g, w, moments);
    sums[0] = MulAdd(w, w, sums[0]);
    sums[1] = MulAdd(u, u, sums[1]);
  }

  static TBE_INLINE RowRates row_rates(const StepScalars& scalars, const float* means,
                                       float* /*state*/) {
    return {scalars.learning_rate * trust_ratio(means[0], means[1])};
  }

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V w, V* state) {
    return splat<V>(rates.first) * direction(scalars, g, w, state);
  }
};
