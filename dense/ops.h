// The dense model's operations on a Device. All pointers lead into device memory, all matrices are
// row-major with a row for each sample, and calls are queued on Stream::kCompute. There is at least
// one sample.
#pragma once

#include <cstdint>
#include <memory>

#include "dense/architecture.h"
#include "kernels/device.h"

namespace tbe {

/// An array of values, and one for the gradient of the loss with respect to them.
struct Tensor {
  float* values = nullptr;
  float* gradient = nullptr;
};

struct LayerArgs {
  Layer layer;
  int64_t samples = 0;
  Tensor parameters;
  /// The input's gradient is null if the input is the data itself.
  Tensor input;
  Tensor output;
  /// If true, backward adds to the parameters' gradient instead of overwriting it.
  bool accumulates = false;
};

struct InteractionArgs {
  const DotGroup* groups = nullptr;
  int64_t group_count = 0;
  const int64_t* member_columns = nullptr;
  int64_t bottom_dim = 0;
  int64_t pooled_dim = 0;
  int64_t joined_dim = 0;
  int64_t samples = 0;
  Tensor bottom;
  Tensor pooled;
  /// The top MLP's input.
  Tensor joined;
};

/// The losses are added into this many sums, one for each GPU block, so no atomics are needed.
constexpr int kLossSums = 64;

struct LossArgs {
  int64_t samples = 0;
  Tensor logits;
  const float* labels = nullptr;
  /// This scales the gradient, but not the losses that are added to `sums`.
  float scale = 1;
  double* sums = nullptr;
};

class DenseOps {
 public:
  DenseOps() = default;
  DenseOps(const DenseOps&) = delete;
  DenseOps& operator=(const DenseOps&) = delete;
  virtual ~DenseOps() = default;

  /// Each backward overwrites the gradients of its inputs, and may spoil that of its output.
  virtual void layer_forward(const LayerArgs& args) = 0;
  virtual void layer_backward(const LayerArgs& args) = 0;
  virtual void interact_forward(const InteractionArgs& args) = 0;
  virtual void interact_backward(const InteractionArgs& args) = 0;
  virtual void logistic_loss(const LossArgs& args) = 0;
};

std::unique_ptr<DenseOps> make_cpu_dense_ops(Device& device);
std::unique_ptr<DenseOps> make_cuda_dense_ops(Device& device);

}  // namespace tbe
