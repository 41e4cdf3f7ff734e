// cuBLAS's matrix product, from its definition.

#include <cublas_v2.h>

#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/emulator/emulator.h"

using namespace tbe::emulator;

namespace {

// An operand of so many rows and columns, once it is transposed.
struct Matrix {
  const void* data;
  int stride;
  bool transposed;
  int rows;
  int columns;
  bool is_bf16 = false;
  bool is_tf32 = false;

  bool fits() const {
    const size_t height = transposed ? columns : rows;
    const size_t width = transposed ? rows : columns;
    require_device_memory(data, ((width - 1) * stride + height) * (is_bf16 ? 2 : 4));
    return std::cmp_less_equal(height, stride);
  }

  float at(size_t index) const {
    if (is_bf16)
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    const float value = static_cast<const float*>(data)[index];
    if (!is_tf32) return value;
    int exponent = 0;
    const float fraction = std::round(2048 * std::frexp(value, &exponent)) / 2048;
    return std::ldexp(fraction, exponent);
  }

  std::vector<float> by_columns() const {
    std::vector<float> all;
    for (size_t j = 0; std::cmp_less(j, columns); ++j) {
      for (size_t i = 0; std::cmp_less(i, rows); ++i)
        all.push_back(at(transposed ? j + i * stride : i + j * stride));
    }
    return all;
  }
};

}  // namespace

// NOLINTBEGIN(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return *handle = new cublasContext(), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return block_on_device(), delete handle, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "invalid value"; }

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const bool is_bf16 = a_type == CUDA_R_16BF;
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a_type != b_type || c_type != CUDA_R_32F || (!is_bf16 && a_type != CUDA_R_32F) ||
      (compute != CUBLAS_COMPUTE_32F && (is_bf16 || !is_tf32)))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Matrix left{a, lda, a_op != CUBLAS_OP_N, m, k, is_bf16, is_tf32};
  const Matrix right{b, ldb, b_op != CUBLAS_OP_N, k, n, is_bf16, is_tf32};
  if (!left.fits() || !right.fits() || !Matrix{c, ldc, false, m, n}.fits())
    return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(handle->stream,
          [=, scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
            const std::vector<float> x = left.by_columns();
            const std::vector<float> y = right.by_columns();
            for (size_t j = 0; std::cmp_less(j, n); ++j) {
              std::vector<float> sums(m);
              for (size_t l = 0; std::cmp_less(l, k); ++l) {
                for (int i = 0; i < m; ++i) sums[i] += x[i + l * m] * y[l + j * k];
              }
              float* column = static_cast<float*>(c) + j * ldc;
              for (int i = 0; i < m; ++i)
                column[i] = scale * sums[i] + (keep == 0 ? 0 : keep * column[i]);
            }
          });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
