// cuBLAS's matrix product, from its definition.

#include <cublas_v2.h>

#include "tests/emulator/emulator.h"

using namespace tbe::emulator;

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

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                              int m, int n, int k, const float* alpha, const float* a, int lda,
                              const float* b, int ldb, const float* beta, float* c, int ldc) {
  const auto fits = [](const float* matrix, int stride, bool plain, size_t rows, size_t columns) {
    if (!plain) std::swap(rows, columns);
    require_device_memory(matrix, ((columns - 1) * stride + rows) * sizeof(float));
    return rows <= static_cast<size_t>(stride);
  };
  const bool a_plain = a_op == CUBLAS_OP_N;
  const bool b_plain = b_op == CUBLAS_OP_N;
  if (!fits(a, lda, a_plain, m, k) || !fits(b, ldb, b_plain, k, n) || !fits(c, ldc, true, m, n))
    return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(handle->stream, [=, scale = *alpha, keep = *beta] {
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < m; ++i) {
        float sum = 0;
        for (int l = 0; l < k; ++l)
          sum += a[a_plain ? i + l * lda : l + i * lda] * b[b_plain ? l + j * ldb : j + l * ldb];
        c[i + j * ldc] = scale * sum + (keep == 0 ? 0 : keep * c[i + j * ldc]);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-i*-naming, readability-inconsistent-declaration-parameter-name)
