// The dense model's operations on a Device. All pointers lead into device memory, all matrices are
// row-major with a row for each sample, and calls are queued on Stream::kCompute. There is at least
// one sample.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/portable.h"
#include "dense/architecture.h"
#include "dense/logistic.h"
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
  /// The same for the input's gradient.
  bool adds_to_input = false;
};

/// The part of a cross layer that goes element by element: output = first * mixed + input. In the
/// first cross layer, `input` is `first`.
struct CrossArgs {
  int64_t samples = 0;
  int64_t width = 0;
  Tensor first;
  Tensor input;
  Tensor mixed;
  Tensor output;
  /// Backward starts the gradient of `first` in the last cross layer, and adds to it in the others.
  bool is_last = false;

  TBE_INLINE float forward(int64_t i) const {
    return output.values[i] = first.values[i] * mixed.values[i] + input.values[i];
  }
  TBE_INLINE void backward(int64_t i) const {
    const float gradient = output.gradient[i];
    const float of_first = (is_last ? 0 : first.gradient[i]) + gradient * mixed.values[i];
    mixed.gradient[i] = gradient * first.values[i];
    input.gradient[i] = gradient;
    first.gradient[i] = input.gradient == first.gradient ? of_first + gradient : of_first;
  }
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
  /// If this is null, each sample has the weight 1.
  const float* weights = nullptr;
  /// This scales the gradient, but not the losses that are added to `sums`.
  float scale = 1;
  double* sums = nullptr;

  /// Sets a logit's gradient, and returns its loss.
  TBE_INLINE double learn(int64_t sample) const {
    const double logit = logits.values[sample];
    const double weight = weights == nullptr ? 1 : weights[sample];
    logits.gradient[sample] =
        static_cast<float>(scale * weight * (sigmoid(logit) - labels[sample]));
    return weight * log_loss(logit, labels[sample]);
  }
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
  virtual void cross_forward(const CrossArgs& args) = 0;
  virtual void cross_backward(const CrossArgs& args) = 0;
  virtual void logistic_loss(const LossArgs& args) = 0;

  /// It tells a sequence of the calls above, with its arguments, from all others.
  using Sequence = std::array<int64_t, 7>;
  /// Makes the calls, or repeats what they have queued before.
  virtual void run(const Sequence& /*sequence*/, const std::function<void()>& calls) { calls(); }
};

/// Matrix products round their operands to this precision. Their sums are always float32.
std::unique_ptr<DenseOps> make_cpu_dense_ops(Device& device, ProductPrecision precision);
std::unique_ptr<DenseOps> make_cuda_dense_ops(Device& device, const ModelConfig& config,
                                              const Architecture& architecture, int64_t capacity);

}  // namespace tbe
