// The dense model on a GPU. cuBLAS multiplies in full float32, as it does unless told otherwise.

#include "dense/ops.h"

#include <cublas_v2.h>
#include <fmt/format.h>

#include "dense/cuda/kernels.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/library.h"

namespace tbe {
namespace {

// NOLINTBEGIN(readability-identifier-naming): the names are cuBLAS's.
struct Cublas {
  std::string file = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  TBE_LOADED_FUNCTION(file, cublasCreate_v2);
  TBE_LOADED_FUNCTION(file, cublasDestroy_v2);
  TBE_LOADED_FUNCTION(file, cublasGetStatusString);
  TBE_LOADED_FUNCTION(file, cublasSetStream_v2);
  TBE_LOADED_FUNCTION(file, cublasSgemm_v2);
};
// NOLINTEND(readability-identifier-naming)

struct Operand {
  const float* data;
  int64_t stride;
  cublasOperation_t transpose = CUBLAS_OP_N;
};

class CudaDenseOps final : public DenseOps {
 public:
  explicit CudaDenseOps(cuda::CudaBackend& backend)
      : backend_(backend), handle_(nullptr, cublas_.cublasDestroy_v2), ones_(backend) {
    const cuda::Queue queue = backend.queue();
    cublasHandle_t handle = nullptr;
    check(cublas_.cublasCreate_v2(&handle));
    handle_.reset(handle);
    check(cublas_.cublasSetStream_v2(handle, queue.stream));
  }

  void layer_forward(const LayerArgs& args) override {
    const cuda::Queue queue = backend_.queue();
    const Layer& layer = args.layer;
    multiply(args.samples, layer.outputs, layer.inputs, {args.input.values, layer.inputs},
             {args.parameters.values + layer.weights, layer.inputs, CUBLAS_OP_T},
             args.output.values);
    cuda::activate(queue, args);
  }

  void layer_backward(const LayerArgs& args) override {
    const cuda::Queue queue = backend_.queue();
    const Layer& layer = args.layer;
    const int64_t in = layer.inputs;
    const int64_t out = layer.outputs;
    const float* dy = args.output.gradient;
    if (layer.relu) cuda::mask_gradient(queue, args);
    if (args.input.gradient != nullptr) {
      multiply(args.samples, in, out, {dy, out}, {args.parameters.values + layer.weights, in},
               args.input.gradient);
    }
    multiply(out, in, args.samples, {dy, out, CUBLAS_OP_T}, {args.input.values, in},
             args.parameters.gradient + layer.weights, args.accumulates);
    if (std::ssize(ones_) < args.samples) {
      ones_.reserve(args.samples);
      cuda::fill_with_ones(queue, ones_.data(), std::ssize(ones_));
    }
    multiply(1, out, args.samples, {ones_.data(), args.samples}, {dy, out},
             args.parameters.gradient + layer.biases(), args.accumulates);
  }

  void interact_forward(const InteractionArgs& args) override {
    cuda::interact_forward(backend_.queue(), args);
  }
  void interact_backward(const InteractionArgs& args) override {
    cuda::interact_backward(backend_.queue(), args);
  }
  void logistic_loss(const LossArgs& args) override { cuda::logistic_loss(backend_.queue(), args); }

 private:
  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw SystemError(fmt::format("cuBLAS failed: {}", cublas_.cublasGetStatusString(status)));
  }

  // c[m, n] = a[m, k] b[k, n]. cuBLAS reads by columns, so it is asked for the transpose of that.
  void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float* c,
                bool adds = false) const {
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const float one = 1;
    const float keep = adds ? 1 : 0;
    check(cublas_.cublasSgemm_v2(handle_.get(), b.transpose, a.transpose, narrow(n), narrow(m),
                                 narrow(k), &one, b.data, narrow(b.stride), a.data,
                                 narrow(a.stride), &keep, c, narrow(n)));
  }

  cuda::CudaBackend& backend_;
  Cublas cublas_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy_v2)> handle_;
  Buffer<float> ones_;
};

}  // namespace

std::unique_ptr<DenseOps> make_cuda_dense_ops(Backend& backend) {
  return std::make_unique<CudaDenseOps>(dynamic_cast<cuda::CudaBackend&>(backend));
}

}  // namespace tbe
