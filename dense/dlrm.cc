#include "dense/dlrm.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>
#include <ranges>

#include "base/random.h"
#include "dense/footprint.h"

namespace tbe {
namespace {

// A smaller all-reduce would be bound by its latency.
constexpr int64_t kFewestInBucket = 1 << 20;

// The parts of a step. Those after the last go back through the cross layers.
enum StepPart : int64_t {
  kForwardBottom,
  kForwardTop,
  kBackwardBottom,
  kBackwardJoin,
  kBackwardTop
};

std::unique_ptr<DenseOps> make_dense_ops(Device& device, const ModelConfig& config,
                                         [[maybe_unused]] const Architecture& architecture,
                                         [[maybe_unused]] int64_t capacity) {
#ifdef TBE_HAS_CUDA
  if (device.name() == "cuda") return make_cuda_dense_ops(device, config, architecture, capacity);
#endif
  return make_cpu_dense_ops(device, config.precision);
}

}  // namespace

Dlrm::Dlrm(Context& context, const Job& job, int64_t capacity)
    : context_(context),
      architecture_(job),
      ops_(make_dense_ops(context.device(), job.model, architecture_, capacity)),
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
  Tensor crossed = interaction_.joined;
  for (const auto& [down, up] : architecture_.cross) {
    Cross& cross = cross_.emplace_back();
    cross.elements = {.width = joined_dim,
                      .first = interaction_.joined,
                      .input = crossed,
                      .mixed = connect({down, up}, crossed, cross.layers),
                      .output = take(joined_dim),
                      .is_last = cross_.size() == architecture_.cross.size()};
    cross.layers.front().adds_to_input = true;
    crossed = cross.elements.output;
  }
  connect(architecture_.top, crossed, top_);
  for (const auto& [name, layer] : architecture_.layers())
    name.starts_with("cross") ? initialize_cross(layer, job.embeddings.seed)
                              : initialize(layer, job.embeddings.seed);
  float* last_bias = weights_.data() + architecture_.top.back().biases();
  const double odds = job.model.base_rate / (1 - job.model.base_rate);
  const float bias =
      context_.device().download(last_bias, 1)[0] + static_cast<float>(std::log(odds));
  context_.device().upload(last_bias, &bias, sizeof(bias));
}

// Weights and biases start as those of PyTorch's linear layers do.
void Dlrm::initialize(const Layer& layer, int64_t seed) {
  Shard rows = Shard::of_floats(weights_.data() + layer.weights, layer.outputs, layer.inputs + 1);
  rows.key = random_bits(random_key(seed, ""), layer.weights);
  context_.device().kernels().initialize({rows, 1 / std::sqrt(static_cast<float>(layer.inputs))});
}

// Xavier's normal weights, by the Box-Muller transform. The biases stay 0.
void Dlrm::initialize_cross(const Layer& layer, int64_t seed) {
  const uint64_t key = random_bits(random_key(seed, ""), layer.weights);
  const double deviation = std::sqrt(2 / static_cast<double>(layer.inputs + layer.outputs));
  std::vector<float> values(layer.inputs * layer.outputs);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = random_bits(key, i);
    const double radius = std::sqrt(-2 * std::log(static_cast<double>((bits >> 32) + 1) * 0x1p-32));
    values[i] = static_cast<float>(
        deviation * radius * std::cos(std::numbers::pi * static_cast<uint32_t>(bits) * 0x1p-31));
  }
  context_.device().upload(weights_.data() + layer.weights, values.data(),
                           values.size() * sizeof(float));
}

void Dlrm::forward(const std::vector<LayerArgs>& layers) {
  for (LayerArgs args : layers) {
    args.samples = interaction_.samples;
    ops_->layer_forward(args);
  }
}

void Dlrm::backward(const std::vector<LayerArgs>& layers) {
  for (LayerArgs args : std::views::reverse(layers)) {
    args.samples = interaction_.samples;
    args.accumulates = targets_.accumulates;
    ops_->layer_backward(args);
  }
}

void Dlrm::run(int64_t part, const auto& calls) {
  if (interaction_.samples == 0) return;
  const auto address = [](const float* array) { return reinterpret_cast<intptr_t>(array); };
  const bool is_bottom = part == kForwardBottom || part == kBackwardBottom;
  const Targets loss = part == kBackwardTop ? targets_ : Targets();
  ops_->run({part, interaction_.samples, part > kForwardTop && targets_.accumulates ? 1 : 0,
             is_bottom ? address(bottom_.front().input.values) : 0, address(loss.labels),
             address(loss.weights), loss.global_samples},
            std::cref(calls));
}

void Dlrm::forward_bottom(int64_t samples, const float* dense) {
  interaction_.samples = samples;
  for (Cross& cross : cross_) cross.elements.samples = samples;
  if (bottom_.empty()) return;
  // No layer writes to its input's values.
  bottom_.front().input.values = const_cast<float*>(dense);
  run(kForwardBottom, [&] { forward(bottom_); });
}

const float* Dlrm::forward_top() {
  run(kForwardTop, [&] {
    ops_->interact_forward(interaction_);
    for (const Cross& cross : cross_) {
      forward(cross.layers);
      ops_->cross_forward(cross.elements);
    }
    forward(top_);
  });
  return top_.back().output.values;
}

void Dlrm::backward_top(const Targets& targets) {
  targets_ = targets;
  const auto go_back = [&](int64_t part, int64_t first_parameter, const auto& calls) {
    context_.timer().time(Phase::kDenseModel, Stream::kCompute, [&] { run(part, calls); });
    if (targets.exchange_mode && unsent_ - first_parameter >= kFewestInBucket)
      send_from(first_parameter, *targets.exchange_mode);
  };
  if (interaction_.samples == 0 && !targets.accumulates)
    context_.device().zero(gradient_.data(), gradient_.size() * sizeof(float));
  go_back(kBackwardTop, top_.front().layer.weights, [&] {
    ops_->logistic_loss({.samples = interaction_.samples,
                         .logits = top_.back().output,
                         .labels = targets.labels,
                         .weights = targets.weights,
                         .scale = 1 / static_cast<float>(targets.global_samples),
                         .sums = loss_.data()});
    backward(top_);
  });
  for (int64_t part = kBackwardTop; const Cross& cross : std::views::reverse(cross_)) {
    go_back(++part, cross.layers.front().layer.weights, [&] {
      ops_->cross_backward(cross.elements);
      backward(cross.layers);
    });
  }
  go_back(kBackwardJoin, unsent_, [&] { ops_->interact_backward(interaction_); });
}

void Dlrm::backward_bottom() {
  if (!bottom_.empty()) run(kBackwardBottom, [&] { backward(bottom_); });
}

void Dlrm::send_from(int64_t first, ExchangeMode exchange_mode) {
  // NCCL is faster on aligned memory.
  first = RowLayout::round_up(first, 4);
  const std::span bucket(gradient_.data() + first, std::exchange(unsent_, first) - first);
  context_.timer().time(Phase::kGradientExchange, Stream::kCompute,
                        [&] { context_.exchange().all_reduce(exchange_mode, bucket); });
}

void Dlrm::send_gradients(ExchangeMode exchange_mode) {
  if (unsent_ > 0) send_from(0, exchange_mode);
  unsent_ = architecture_.parameters;
}

void Dlrm::update(const SkipFlag* skip_flag) {
  context_.timer().time(Phase::kGradientExchange, Stream::kCompute,
                        [&] { context_.exchange().finish(Stream::kCompute); });
  context_.timer().time(Phase::kDenseModel, Stream::kCompute, [&] { optimizer_.step(skip_flag); });
}

std::vector<LiveArray> Dlrm::arrays() const {
  std::vector<LiveArray> all;
  for (const auto& [name, layer] : architecture_.layers()) {
    all.push_back(LiveArray::replicated("dense." + name + ".weight",
                                        weights_.data() + layer.weights, layer.outputs,
                                        layer.inputs, context_.ranks()));
    if (!layer.has_biases) continue;
    all.push_back(LiveArray::replicated("dense." + name + ".bias", weights_.data() + layer.biases(),
                                        layer.outputs, 1, context_.ranks()));
  }
  std::ranges::copy(optimizer_.arrays(), std::back_inserter(all));
  return all;
}

double Dlrm::take_loss() {
  const std::vector<double> sums = context_.device().download(loss_.data(), kLossSums);
  context_.device().zero(loss_.data(), kLossSums * sizeof(double));
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace tbe
