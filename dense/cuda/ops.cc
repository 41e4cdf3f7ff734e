#include "dense/ops.h"

#include "dense/cuda/cublas.h"
#include "dense/cuda/kernels.h"
#include "kernels/cuda/device.h"

namespace tbe {
namespace {

class CudaDenseOps final : public DenseOps {
 public:
  explicit CudaDenseOps(cuda::CudaDevice& device)
      : device_(device), cublas_(device.queue()), ones_(device) {}

  void layer_forward(const LayerArgs& args) override {
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    cublas_.multiply(args.samples, layer.outputs, layer.inputs, {args.input.values, layer.inputs},
                     {args.parameters.values + layer.weights, layer.inputs, CUBLAS_OP_T},
                     args.output.values);
    cuda::activate(queue, args);
  }

  void layer_backward(const LayerArgs& args) override {
    const cuda::Queue queue = device_.queue();
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    const float* dy = args.output.gradient;
    if (layer.relu) cuda::mask_gradient(queue, args);
    if (args.input.gradient != nullptr) {
      cublas_.multiply(args.samples, in, out, {dy, out},
                       {args.parameters.values + layer.weights, in}, args.input.gradient);
    }
    cublas_.multiply(out, in, args.samples, {dy, out, CUBLAS_OP_T}, {args.input.values, in},
                     args.parameters.gradient + layer.weights, args.accumulates);
    if (std::ssize(ones_) < args.samples) {
      ones_.reserve(args.samples);
      cuda::fill_with_ones(queue, ones_.data(), std::ssize(ones_));
    }
    cublas_.multiply(1, out, args.samples, {ones_.data(), args.samples}, {dy, out},
                     args.parameters.gradient + layer.biases(), args.accumulates);
  }

  void interact_forward(const InteractionArgs& args) override {
    cuda::interact_forward(device_.queue(), args);
  }
  void interact_backward(const InteractionArgs& args) override {
    cuda::interact_backward(device_.queue(), args);
  }
  void logistic_loss(const LossArgs& args) override { cuda::logistic_loss(device_.queue(), args); }

 private:
  cuda::CudaDevice& device_;
  cuda::Cublas cublas_;
  Buffer<float> ones_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cuda_dense_ops(Device& device) {
  return std::make_unique<CudaDenseOps>(dynamic_cast<cuda::CudaDevice&>(device));
}

}  // namespace tbe
