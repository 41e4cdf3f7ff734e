#include "dense/cuda/epilogue.h"

#include <bit>
#include <cmath>

namespace tbe::cuda {
namespace {

// Of an address, and of the start of each row after it.
uint32_t alignment_of(const void* address, int64_t row_bytes) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) |
                                static_cast<uintptr_t>(row_bytes) | 256);
}

}  // namespace

// A NaN must reach the loss, and NVIDIA does not say what its ReLU makes of one.
Epilogues::Epilogues(CudaDevice& device, const Cublas& cublas)
    : cublas_(cublas), workspace_(device, size_t{32} << 20) {
  const Queue queue = device.queue();
  cublas.set_workspace(workspace_.data(), workspace_.size());
  constexpr int64_t kSize = 64;
  const Buffer given(device, std::vector<float>(kSize * (kSize + 1), NAN));
  const Buffer<float> output(device, kSize * kSize);
  const Operand matrix{given.data(), kSize};
  relu_keeps_nan_ = forward(queue, {{kSize, kSize}, kSize, {given.data()}, {}, {output.data()}},
                            matrix, matrix, ProductPrecision::kFp32) &&
                    std::isnan(device.download(output.data(), 1).front());
}

// By columns, the output is the weights transposed, times the inputs.
bool Epilogues::forward(const Queue& queue, const LayerArgs& args, Operand inputs, Operand weights,
                        ProductPrecision precision) const {
  const Layer& layer = args.layer;
  if (layer.relu && !relu_keeps_nan_) return false;
  const auto make = [&]<class T>(cublasStatus_t (*destroy)(T*), auto create, auto... arguments) {
    T* made = nullptr;
    cublas_.check(create(&made, arguments...));
    return std::unique_ptr<T, decltype(destroy)>(made, destroy);
  };
  const auto layout = [&](cudaDataType type, int64_t rows, int64_t columns, int64_t stride) {
    return make(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayoutCreate, type, rows, columns,
                stride);
  };
  const auto a = layout(operand_type(precision), layer.inputs, layer.outputs, weights.stride);
  const auto b = layout(operand_type(precision), layer.inputs, args.samples, inputs.stride);
  const auto c = layout(CUDA_R_32F, layer.outputs, args.samples, layer.outputs);

  const auto product = make(cublasLtMatmulDescDestroy, cublasLtMatmulDescCreate,
                            compute_type(precision), CUDA_R_32F);
  const auto describe = [&]<class T>(cublasLtMatmulDescAttributes_t attribute, T value) {
    cublas_.check(cublasLtMatmulDescSetAttribute(product.get(), attribute,
                                                 static_cast<const void*>(&value), sizeof(T)));
  };
  const float* biases = args.parameters.values + layer.biases();
  describe(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  describe(CUBLASLT_MATMUL_DESC_EPILOGUE,
           layer.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, biases);

  const auto preference = make(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreferenceCreate);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    cublas_.check(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)));
  };
  // There is no such setting for the biases, which a kernel reads as it writes the output.
  const int64_t bytes = precision == ProductPrecision::kBf16 ? 2 : 4;
  const uint32_t of_output =
      std::min(alignment_of(args.output.values, 4 * layer.outputs), alignment_of(biases, 0));
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_.size()});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(weights.data, bytes * weights.stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         alignment_of(inputs.data, bytes * inputs.stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_output);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_output);

  // A handle of cuBLAS is one of cuBLASLt too.
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(cublas_.handle());
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle, product.get(), a.get(), b.get(), c.get(), c.get(),
                                     preference.get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  const float one = 1;
  const float zero = 0;
  const cublasStatus_t queued =
      cublasLtMatmul(handle, product.get(), &one, weights.data, a.get(), inputs.data, b.get(),
                     &zero, args.output.values, c.get(), args.output.values, c.get(), &best.algo,
                     workspace_.data(), workspace_.size(), queue.stream);
  if (queued == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  cublas_.check(queued);
  return true;
}

}  // namespace tbe::cuda
