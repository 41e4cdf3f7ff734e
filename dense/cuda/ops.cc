#include "dense/ops.h"

#include "dense/cuda/cublas.h"
#include "dense/cuda/kernels.h"
#include "kernels/cuda/device.h"

namespace tbe {
namespace {

class CudaDenseOps final : public DenseOps {
 public:
  CudaDenseOps(cuda::CudaDevice& device, ProductPrecision precision)
      : device_(device),
        precision_(precision),
        cublas_(device.queue()),
        ones_(device),
        narrow_inputs_(device),
        narrow_weights_(device),
        narrow_gradient_(device) {}

  void layer_forward(const LayerArgs& args) override {
    // While the queue lives its device is current, which cuBLAS needs too.
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const void* x = operand(args.input.values, args.samples * in, narrow_inputs_);
    const void* w =
        operand(args.parameters.values + layer.weights, in * layer.outputs, narrow_weights_);
    cublas_.multiply(args.samples, layer.outputs, in, {x, in}, {w, in, CUBLAS_OP_T},
                     args.output.values, false, precision_);
    if (layer.has_biases) cuda::activate(queue, args);
  }

  void layer_backward(const LayerArgs& args) override {
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    if (layer.relu) cuda::mask_gradient(queue, args);
    const void* dy = operand(args.output.gradient, args.samples * out, narrow_gradient_);
    if (args.input.gradient != nullptr) {
      const void* w = operand(args.parameters.values + layer.weights, in * out, narrow_weights_);
      cublas_.multiply(args.samples, in, out, {dy, out}, {w, in}, args.input.gradient,
                       args.adds_to_input, precision_);
    }
    const void* x = operand(args.input.values, args.samples * in, narrow_inputs_);
    cublas_.multiply(out, in, args.samples, {dy, out, CUBLAS_OP_T}, {x, in},
                     args.parameters.gradient + layer.weights, args.accumulates, precision_);
    if (!layer.has_biases) return;
    if (std::ssize(ones_) < args.samples) {
      ones_.reserve(args.samples);
      cuda::fill_with_ones(queue, ones_.data(), std::ssize(ones_));
    }
    cublas_.multiply(1, out, args.samples, {ones_.data(), args.samples},
                     {args.output.gradient, out}, args.parameters.gradient + layer.biases(),
                     args.accumulates);
  }

  void interact_forward(const InteractionArgs& args) override {
    cuda::interact_forward(device_.queue(), args);
  }
  void interact_backward(const InteractionArgs& args) override {
    cuda::interact_backward(device_.queue(), args);
  }
  void cross_forward(const CrossArgs& args) override { cuda::cross_forward(device_.queue(), args); }
  void cross_backward(const CrossArgs& args) override {
    cuda::cross_backward(device_.queue(), args);
  }
  void logistic_loss(const LossArgs& args) override { cuda::logistic_loss(device_.queue(), args); }

 private:
  // The tensor cores round float32 to TF32 themselves, and need a copy for bf16.
  const void* operand(const float* values, int64_t count, Buffer<uint16_t>& buffer) {
    if (precision_ != ProductPrecision::kBf16) return values;
    cuda::narrow_to_bf16(device_.queue(), buffer.reserve(count), values, count);
    return buffer.data();
  }

  cuda::CudaDevice& device_;
  ProductPrecision precision_;
  cuda::Cublas cublas_;
  Buffer<float> ones_;
  Buffer<uint16_t> narrow_inputs_;
  Buffer<uint16_t> narrow_weights_;
  Buffer<uint16_t> narrow_gradient_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cuda_dense_ops(Device& device, ProductPrecision precision) {
  return std::make_unique<CudaDenseOps>(dynamic_cast<cuda::CudaDevice&>(device), precision);
}

}  // namespace tbe
