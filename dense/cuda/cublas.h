// Matrix products on a GPU. cuBLAS multiplies in full float32, as it does unless told otherwise.
#pragma once

#include <cublas_v2.h>
#include <fmt/format.h>

#include <memory>
#include <string>

#include "kernels/cuda/api.h"
#include "kernels/cuda/library.h"
#include "tbe/error.h"

namespace tbe::cuda {

/// A row-major matrix.
struct Operand {
  const float* data;
  int64_t stride;
  cublasOperation_t transpose = CUBLAS_OP_N;
};

class Cublas {
 public:
  explicit Cublas(const Queue& queue) : handle_(nullptr, cublasDestroy_v2) {
    cublasHandle_t handle = nullptr;
    check(cublasCreate_v2(&handle));
    handle_.reset(handle);
    check(cublasSetStream_v2(handle, queue.stream));
  }

  /// c[m, n] = a[m, k] b[k, n]. cuBLAS reads by columns, so it is asked for the transpose of that.
  void multiply(int64_t m, int64_t n, int64_t k, Operand a, Operand b, float* c,
                bool adds = false) const {
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const float one = 1;
    const float keep = adds ? 1 : 0;
    check(cublasSgemm_v2(handle_.get(), b.transpose, a.transpose, narrow(n), narrow(m), narrow(k),
                         &one, b.data, narrow(b.stride), a.data, narrow(a.stride), &keep, c,
                         narrow(n)));
  }

 private:
  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw SystemError(fmt::format("cuBLAS failed: {}", cublasGetStatusString(status)));
  }

  std::string file_ = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  // NOLINTBEGIN(readability-identifier-naming): the names are cuBLAS's.
  TBE_LOADED_FUNCTION(file_, cublasCreate_v2);
  TBE_LOADED_FUNCTION(file_, cublasDestroy_v2);
  TBE_LOADED_FUNCTION(file_, cublasGetStatusString);
  TBE_LOADED_FUNCTION(file_, cublasSetStream_v2);
  TBE_LOADED_FUNCTION(file_, cublasSgemm_v2);
  // NOLINTEND(readability-identifier-naming)
  std::unique_ptr<cublasContext, decltype(&::cublasDestroy_v2)> handle_;
};

}  // namespace tbe::cuda
