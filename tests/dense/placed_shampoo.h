// Shampoo with its parameters, one after another, in the memory of its backend.
#pragma once

#include <vector>

#include "dense/shampoo/api.h"

namespace tbe::test {

class PlacedShampoo {
 public:
  PlacedShampoo(const OptimizerConfig& config, const std::vector<MatrixShape>& shapes,
                const RuntimeConfig& runtime, std::shared_ptr<Communicator> communicator,
                const std::vector<float>& first_weights)
      : shampoo(config, shapes, runtime, std::move(communicator)),
        weights_(Buffer(context().device(), first_weights)),
        gradient_(context().device(), first_weights.size()) {
    size_t first = 0;
    for (const MatrixShape& shape : shapes) {
      const size_t size = shape.rows * shape.columns;
      parameters.push_back({{weights_.data() + first, size}, {gradient_.data() + first, size}});
      first += size;
    }
  }

  int64_t count() const { return static_cast<int64_t>(weights_.size()); }
  std::vector<float> weights() {
    return context().device().download(weights_.data(), weights_.size());
  }

  void step(const std::vector<float>& gradient) {
    context().device().upload(gradient_.data(), gradient.data(), gradient.size() * sizeof(float));
    shampoo.step(parameters);
  }

  Shampoo shampoo;
  std::vector<DenseParameter> parameters;

 private:
  Context& context() { return shampoo.workspace().impl().context; }

  Buffer<float> weights_;
  Buffer<float> gradient_;
};

}  // namespace tbe::test
