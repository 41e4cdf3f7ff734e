#include "dense/dlrm.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <ranges>

#include "base/random.h"
#include "dense/footprint.h"

namespace tbe {
namespace {

std::unique_ptr<DenseOps> make_dense_ops(Device& device) {
#ifdef TBE_HAS_CUDA
  if (device.name() == "cuda") return make_cuda_dense_ops(device);
#endif
  return make_cpu_dense_ops(device);
}

}  // namespace

Dlrm::Dlrm(Context& context, const Job& job, int64_t capacity)
    : context_(context),
      architecture_(job),
      ops_(make_dense_ops(context.device())),
      weights_(context.device(), architecture_.parameters),
      gradient_(context.device(), architecture_.parameters),
      optimizer_(context, job.dense_optimizer, architecture_.shapes(), parameters()),
      activations_(context.device(), activation_floats(architecture_, capacity)),
      loss_(context.device(), kLossSums),
      groups_(context.device(), architecture_.groups),
      member_columns_(context.device(), architecture_.member_columns) {
  float* unused = activations_.data();
  const auto take = [&](int64_t width) {
    unused += 2 * padded(capacity) * width;
    return Tensor{unused - 2 * padded(capacity) * width, unused - padded(capacity) * width};
  };
  const auto connect = [&](const std::vector<Layer>& layers, Tensor input,
                           std::vector<LayerArgs>& calls) {
    for (const Layer& layer : layers) {
      input =
          calls.emplace_back(LayerArgs{layer, 0, parameters(), input, take(layer.outputs)}).output;
      // Weights and biases start as those of PyTorch's linear layers do.
      Shard rows =
          Shard::of_floats(weights_.data() + layer.weights, layer.outputs, layer.inputs + 1);
      rows.key = random_bits(random_key(job.embeddings.seed, ""), layer.weights);
      context.device().kernels().initialize(
          {rows, 1 / std::sqrt(static_cast<float>(layer.inputs))});
    }
    return input;
  };
  const int64_t joined_dim = architecture_.top.front().inputs;
  interaction_ = {.groups = groups_.data(),
                  .group_count = std::ssize(groups_),
                  .member_columns = member_columns_.data(),
                  .bottom_dim = architecture_.bottom_dim,
                  .pooled_dim = architecture_.pooled_dim,
                  .joined_dim = joined_dim,
                  .bottom = connect(architecture_.bottom, {}, bottom_),
                  .pooled = take(architecture_.pooled_dim),
                  .joined = take(joined_dim)};
  connect(architecture_.top, interaction_.joined, top_);
}

void Dlrm::forward(std::vector<LayerArgs>& layers) {
  for (LayerArgs& args : layers) {
    args.samples = interaction_.samples;
    ops_->layer_forward(args);
  }
}

void Dlrm::backward(std::vector<LayerArgs>& layers, bool accumulates) {
  for (LayerArgs& args : std::views::reverse(layers)) {
    args.accumulates = accumulates;
    ops_->layer_backward(args);
  }
}

void Dlrm::forward_bottom(int64_t samples, const float* dense) {
  interaction_.samples = samples;
  if (samples == 0 || bottom_.empty()) return;
  // No layer writes to its input's values.
  bottom_.front().input.values = const_cast<float*>(dense);
  forward(bottom_);
}

const float* Dlrm::forward_top() {
  if (interaction_.samples > 0) {
    ops_->interact_forward(interaction_);
    forward(top_);
  }
  return top_.back().output.values;
}

void Dlrm::backward_top(const float* labels, int64_t global_samples, bool accumulates) {
  if (interaction_.samples == 0) {
    if (!accumulates) context_.device().zero(gradient_.data(), gradient_.size() * sizeof(float));
    return;
  }
  ops_->logistic_loss({.samples = interaction_.samples,
                       .logits = top_.back().output,
                       .labels = labels,
                       .scale = 1 / static_cast<float>(global_samples),
                       .sums = loss_.data()});
  backward(top_, accumulates);
  ops_->interact_backward(interaction_);
}

void Dlrm::backward_bottom(bool accumulates) {
  if (interaction_.samples > 0) backward(bottom_, accumulates);
}

void Dlrm::send_gradients(ExchangeMode exchange_mode) {
  context_.timer().time(Phase::kGradientExchange, Stream::kCompute, [&] {
    context_.exchange().all_reduce(exchange_mode, {gradient_.data(), gradient_.size()});
  });
}

void Dlrm::update(const SkipFlag* skip_flag) {
  context_.timer().time(Phase::kGradientExchange, Stream::kCompute,
                        [&] { context_.exchange().finish(Stream::kCompute); });
  context_.timer().time(Phase::kDenseModel, Stream::kCompute, [&] { optimizer_.step(skip_flag); });
}

std::vector<LiveArray> Dlrm::arrays() const {
  std::vector<LiveArray> all;
  const auto add = [&](const std::string& mlp, const std::vector<Layer>& layers) {
    for (size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i];
      const std::string name = mlp + std::to_string(i);
      all.push_back(LiveArray::replicated(name + ".weight", weights_.data() + layer.weights,
                                          layer.outputs, layer.inputs, context_.ranks()));
      all.push_back(LiveArray::replicated(name + ".bias", weights_.data() + layer.biases(),
                                          layer.outputs, 1, context_.ranks()));
    }
  };
  add("dense.bottom.", architecture_.bottom);
  add("dense.top.", architecture_.top);
  std::ranges::copy(optimizer_.arrays(), std::back_inserter(all));
  return all;
}

double Dlrm::take_loss() {
  const std::vector<double> sums = context_.device().download(loss_.data(), kLossSums);
  context_.device().zero(loss_.data(), kLossSums * sizeof(double));
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace tbe
