// Matrix products on a GPU. Their sums and results are float32.
#pragma once

#include <cublas_v2.h>
#include <fmt/format.h>

#include <memory>
#include <string>

#include "config/job.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/library.h"
#include "tbe/error.h"

namespace tbe::cuda {

/// A row-major matrix of float32 or, for a product in that precision, of bf16.
struct Operand {
  const void* data;
  int64_t stride;
  cublasOperation_t transpose = CUBLAS_OP_N;
};

inline cudaDataType operand_type(ProductPrecision precision) {
  return precision == ProductPrecision::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
}
inline cublasComputeType_t compute_type(ProductPrecision precision) {
  return precision == ProductPrecision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

class Cublas {
 public:
  explicit Cublas(const Queue& queue) : handle_(nullptr, cublasDestroy_v2) {
    cublasHandle_t handle = nullptr;
    check(cublasCreate_v2(&handle));
    handle_.reset(handle);
    check(cublasSetStream_v2(handle, queue.stream));
  }

  /// c[m, n] = a[m, k] b[k, n]. cuBLAS reads by columns, so it is asked for the transpose of that.
  void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float* c, bool adds = false,
                ProductPrecision precision = ProductPrecision::kFp32) const {
    const float one = 1;
    const float keep = adds ? 1 : 0;
    const cudaDataType type = operand_type(precision);
    check(cublasGemmEx(handle_.get(), b.transpose, a.transpose, narrow(n), narrow(m), narrow(k),
                       &one, b.data, type, narrow(b.stride), a.data, type, narrow(a.stride), &keep,
                       c, CUDA_R_32F, narrow(n), compute_type(precision), CUBLAS_GEMM_DEFAULT));
  }

  /// The same in float32 for `count` samples, whose matrices lie `steps` apart.
  struct Steps {
    int64_t a;
    int64_t b;
    int64_t c;
  };
  void multiply_each(int64_t count, Steps steps, int64_t m, int64_t n, int64_t k, Operand a,
                     Operand b, float* c, bool adds) const {
    const float one = 1;
    const float keep = adds ? 1 : 0;
    check(cublasSgemmStridedBatched(handle_.get(), b.transpose, a.transpose, narrow(n), narrow(m),
                                    narrow(k), &one, static_cast<const float*>(b.data),
                                    narrow(b.stride), steps.b, static_cast<const float*>(a.data),
                                    narrow(a.stride), steps.a, &keep, c, narrow(n), steps.c,
                                    narrow(count)));
  }

  /// Without one, each graph that captures a product gets memory of its own.
  void set_workspace(void* memory, size_t bytes) const {
    check(cublasSetWorkspace_v2(handle_.get(), memory, bytes));
  }
  cublasHandle_t handle() const { return handle_.get(); }
  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw SystemError(fmt::format("cuBLAS failed: {}", cublasGetStatusString(status)));
  }

 private:
  static int narrow(int64_t value) { return static_cast<int>(value); }

  std::string file_ = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  // NOLINTBEGIN(readability-identifier-naming): the names are cuBLAS's.
  TBE_LOADED_FUNCTION(file_, cublasCreate_v2);
  TBE_LOADED_FUNCTION(file_, cublasDestroy_v2);
  TBE_LOADED_FUNCTION(file_, cublasGetStatusString);
  TBE_LOADED_FUNCTION(file_, cublasSetStream_v2);
  TBE_LOADED_FUNCTION(file_, cublasSetWorkspace_v2);
  TBE_LOADED_FUNCTION(file_, cublasSgemmStridedBatched);
  // The header has a second function of this name, for programs that were written for cuBLAS 10.
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*,
                                cudaDataType, int, const void*, void*, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
  GemmEx* cublasGemmEx = reinterpret_cast<GemmEx*>(find_function(file_, "cublasGemmEx"));
  // NOLINTEND(readability-identifier-naming)
  std::unique_ptr<cublasContext, decltype(&::cublasDestroy_v2)> handle_;
};

}  // namespace tbe::cuda
