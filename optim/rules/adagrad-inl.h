// s += g^2;  w -= rate * g / (sqrt(s) + eps)

struct Adagrad : BasicRule {
  static constexpr int kElementStates = 1;

  template <class V>
  static TBE_INLINE V descent(const StepScalars& scalars, RowRates rates, V g, V /*w*/, V* state) {
    state[0] = MulAdd(g, g, state[0]);
    return splat<V>(rates.first) * g / (Sqrt(state[0]) + splat<V>(scalars.eps));
  }
};
