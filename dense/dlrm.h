// The dense half of the model, with a copy on every rank. It is written once for all devices:
// pointers lead into device memory, and work is queued on Stream::kCompute.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "config/job.h"
#include "dense/architecture.h"
#include "dense/ops.h"
#include "dense/optimizer.h"
#include "kernels/buffer.h"
#include "runtime/checkpoint/live_arrays.h"
#include "runtime/device/context.h"

namespace tbe {

class Dlrm {
 public:
  /// Not collective. All its memory is allocated here, for batches of up to `capacity` samples.
  Dlrm(Context& context, const Job& job, int64_t capacity);

  /// The embeddings write their output to its values, and `backward_top` fills its gradient.
  Tensor pooled() const { return interaction_.pooled; }
  Tensor parameters() const { return {weights_.data(), gradient_.data()}; }
  const Architecture& architecture() const { return architecture_; }

  // A step makes these calls in order. Only those of the top need the embeddings.

  /// `dense` must last until `backward_bottom`.
  void forward_bottom(int64_t samples, const float* dense);
  /// Returns a logit for each sample.
  const float* forward_top();
  struct Targets {
    const float* labels = nullptr;
    /// Each sample's loss is multiplied by its weight, if there are any.
    const float* weights = nullptr;
    int64_t global_samples = 0;
    /// The parameters' gradients are added to an earlier micro-batch's.
    bool accumulates = false;
    /// For a step's last micro-batch. The ranks then add up the gradients of large layers while
    /// backward goes on.
    std::optional<ExchangeMode> exchange_mode{};
  };
  /// Computes the gradients of this rank's share of the mean loss over all samples.
  void backward_top(const Targets& targets);
  void backward_bottom();
  /// These two are collective. They add up the rest of the ranks' gradients, and take the
  /// optimizer's step unless the skip flag is set.
  void send_gradients(ExchangeMode exchange_mode);
  void update(const SkipFlag* skip_flag = nullptr);

  /// The sum of this rank's losses since the last call. It waits for the device.
  double take_loss();

  /// The arrays that a checkpoint holds of the model. The optimizer's clock is saved apart.
  std::vector<LiveArray> arrays() const;
  DenseOptimizer& optimizer() { return optimizer_; }

 private:
  struct Cross {
    /// The products down and up.
    std::vector<LayerArgs> layers;
    CrossArgs elements;
  };

  void initialize(const Layer& layer, int64_t seed);
  void initialize_cross(const Layer& layer, int64_t seed);
  void forward(const std::vector<LayerArgs>& layers);
  void backward(const std::vector<LayerArgs>& layers);
  /// Makes the calls of one of a step's parts, unless there are no samples.
  void run(int64_t part, const auto& calls);
  void send_from(int64_t first, ExchangeMode exchange_mode);

  Context& context_;
  Architecture architecture_;
  std::unique_ptr<DenseOps> ops_;

  Buffer<float> weights_;
  Buffer<float> gradient_;
  DenseOptimizer optimizer_;
  Buffer<float> activations_;
  Buffer<double> loss_;
  Buffer<DotGroup> groups_;
  Buffer<int64_t> member_columns_;

  std::vector<LayerArgs> bottom_;
  InteractionArgs interaction_;
  std::vector<Cross> cross_;
  std::vector<LayerArgs> top_;

  Targets targets_;
  /// The gradients of so many of the first parameters have not been sent yet.
  int64_t unsent_ = architecture_.parameters;
};

}  // namespace tbe
