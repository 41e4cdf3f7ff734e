#include "dense/ops.h"

#include <map>

#include "dense/cuda/dots.h"
#include "dense/cuda/epilogue.h"
#include "dense/footprint.h"
#include "kernels/cuda/device.h"

namespace tbe {
namespace {

using cuda::Rounded;

class CudaDenseOps final : public DenseOps {
 public:
  CudaDenseOps(cuda::CudaDevice& device, const ModelConfig& config,
               const Architecture& architecture, int64_t capacity)
      : device_(device),
        precision_(config.precision),
        uses_graphs_(config.graphs),
        capacity_(capacity),
        cublas_(device.queue()),
        epilogues_(device, cublas_),
        dots_(device, cublas_, architecture, capacity),
        bias_parts_(device, cuda::kBiasParts * widest_output(architecture)),
        rounded_gradient_(device,
                          rounds() ? capacity * rounded_stride(widest_output(architecture)) : 0) {}

  void layer_forward(const LayerArgs& args) override {
    // While the queue lives its device is current, which cuBLAS needs too.
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    if (rounds() && std::exchange(just_rounded_, nullptr) != args.input.values)
      cuda::round_matrix(queue, args.input.values, args.samples, layer.inputs,
                         twin_of(args.input, layer.inputs));
    if (rounds())
      cuda::round_matrix(queue, args.parameters.values + layer.weights, layer.outputs, layer.inputs,
                         twin_of_weights(args));
    // What the next layer takes in bf16 needs a pass anyway.
    const bool rounds_output = rounds() && layer.relu;
    if (layer.has_biases && !rounds_output &&
        epilogues_.forward(queue, args, inputs(args), weights(args), precision_))
      return;
    cublas_.multiply(args.samples, layer.outputs, layer.inputs, inputs(args),
                     transposed(weights(args)), args.output.values, false, precision_);
    if (layer.has_biases)
      cuda::activate(queue, args,
                     rounds_output ? output_twin(args.output, layer.outputs) : Rounded());
  }

  void layer_backward(const LayerArgs& args) override {
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    const Rounded rounded{rounded_gradient_.data(), rounded_stride(layer.outputs)};
    if (layer.has_biases) {
      cuda::go_back_through_activation(queue, args, rounded, bias_parts_.data());
    } else if (rounds()) {
      cuda::round_matrix(queue, args.output.gradient, args.samples, layer.outputs, rounded);
    }
    const cuda::Operand dy = operand(args.output.gradient, layer.outputs, rounded);
    if (args.input.gradient != nullptr) {
      cublas_.multiply(args.samples, layer.inputs, layer.outputs, dy, weights(args),
                       args.input.gradient, args.adds_to_input, precision_);
    }
    cublas_.multiply(layer.outputs, layer.inputs, args.samples, transposed(dy), inputs(args),
                     args.parameters.gradient + layer.weights, args.accumulates, precision_);
  }

  void interact_forward(const InteractionArgs& args) override {
    dots_.forward(device_.queue(), args, output_twin(args.joined, args.joined_dim));
  }
  void interact_backward(const InteractionArgs& args) override {
    dots_.backward(device_.queue(), args);
  }
  void cross_forward(const CrossArgs& args) override {
    cuda::cross_forward(device_.queue(), args, output_twin(args.output, args.width));
  }
  void cross_backward(const CrossArgs& args) override {
    cuda::cross_backward(device_.queue(), args);
  }
  void logistic_loss(const LossArgs& args) override { cuda::logistic_loss(device_.queue(), args); }

  // The first time, the calls may allocate and load their kernels. The second time, they are
  // captured. Batches of ever new sizes would fill the map, so it is emptied now and then.
  void run(const Sequence& sequence, const std::function<void()>& calls) override {
    constexpr size_t kMostGraphs = 1024;
    if (!uses_graphs_) return calls();
    if (graphs_.size() > kMostGraphs) graphs_.clear();
    const auto [place, is_new] = graphs_.try_emplace(sequence);
    if (is_new) return calls();
    const cuda::Queue queue = device_.queue();
    if (!place->second) place->second = cuda::Graph(queue, calls);
    place->second.launch(queue);
  }

 private:
  // The tensor cores round float32 to TF32 themselves, and need a *twin* in bf16.
  bool rounds() const { return precision_ == ProductPrecision::kBf16; }

  // A matrix is known by its gradient, since the data's own address changes.
  Rounded twin(const float* gradient, int64_t rows, int64_t columns) {
    if (!rounds()) return {};
    const int64_t stride = rounded_stride(columns);
    return {twins_.try_emplace(gradient, device_, rows * stride).first->second.data(), stride};
  }
  Rounded twin_of(Tensor tensor, int64_t columns) {
    return twin(tensor.gradient, capacity_, columns);
  }
  Rounded twin_of_weights(const LayerArgs& args) {
    return twin(args.parameters.gradient + args.layer.weights, args.layer.outputs,
                args.layer.inputs);
  }
  // For a kernel that fills it along with the tensor.
  Rounded output_twin(Tensor tensor, int64_t columns) {
    just_rounded_ = tensor.values;
    return twin_of(tensor, columns);
  }

  cuda::Operand operand(const float* values, int64_t columns, Rounded rounded) const {
    return rounds() ? cuda::Operand{rounded.values, rounded.stride}
                    : cuda::Operand{values, columns};
  }
  cuda::Operand inputs(const LayerArgs& args) {
    return operand(args.input.values, args.layer.inputs, twin_of(args.input, args.layer.inputs));
  }
  cuda::Operand weights(const LayerArgs& args) {
    return operand(args.parameters.values + args.layer.weights, args.layer.inputs,
                   twin_of_weights(args));
  }
  static cuda::Operand transposed(cuda::Operand operand) {
    return {operand.data, operand.stride, CUBLAS_OP_T};
  }

  cuda::CudaDevice& device_;
  ProductPrecision precision_;
  bool uses_graphs_;
  int64_t capacity_;
  cuda::Cublas cublas_;
  cuda::Epilogues epilogues_;
  cuda::Dots dots_;
  Buffer<float> bias_parts_;
  Buffer<uint16_t> rounded_gradient_;
  std::map<const float*, Buffer<uint16_t>> twins_;
  const float* just_rounded_ = nullptr;
  std::map<Sequence, cuda::Graph> graphs_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cuda_dense_ops(Device& device, const ModelConfig& config,
                                              const Architecture& architecture, int64_t capacity) {
  return std::make_unique<CudaDenseOps>(dynamic_cast<cuda::CudaDevice&>(device), config,
                                        architecture, capacity);
}

}  // namespace tbe
