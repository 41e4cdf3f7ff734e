// w -= rate * g

struct Sgd : ElementwiseRule {
  static constexpr int kElementStates = 0;

  template <class V>
  static TBE_INLINE V descent(const StepScalars& /*scalars*/, float rate, V g, V* /*state*/) {
    return splat<V>(rate) * g;
  }
};
