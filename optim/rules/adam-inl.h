// m and v follow g and g^2;  w -= rate * m' / (sqrt(v') + eps), the primes for bias correction

struct Adam : BasicRule {
  static constexpr int kElementStates = 2;

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V /*w*/, V* state) {
    return splat<V>(rates.first) * adam_direction(scalars, g, state);
  }
};
