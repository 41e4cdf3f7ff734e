// m and v follow g and g^2;  w -= rate * m' / (sqrt(v') + eps), the primes for bias correction

struct Adam : ElementwiseRule {
  static constexpr int kElementStates = 2;

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, float rate, V g, V* state) {
    state[0] = MulAdd(splat<V>(scalars.gain1), g - state[0], state[0]);
    state[1] = MulAdd(splat<V>(scalars.gain2), g * g - state[1], state[1]);
    const V root = Sqrt(state[1] * splat<V>(scalars.correction2));
    return splat<V>(rate * scalars.correction1) * state[0] / (root + splat<V>(scalars.eps));
  }
};
