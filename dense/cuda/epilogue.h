// A layer's forward pass as one product of cuBLASLt, which adds the biases and applies the ReLU.
#pragma once

#include <cublasLt.h>

#include "dense/cuda/cublas.h"
#include "dense/ops.h"
#include "kernels/cuda/device.h"

namespace tbe::cuda {

class Epilogues {
 public:
  /// `cublas` must outlive it, and shares its workspace.
  Epilogues(CudaDevice& device, const Cublas& cublas);

  /// Returns false, and queues nothing, if cuBLASLt has no kernel for these sizes and addresses.
  bool forward(const Queue& queue, const LayerArgs& args, Operand inputs, Operand weights,
               ProductPrecision precision) const;

 private:
  const Cublas& cublas_;
  Buffer<char> workspace_;
  bool relu_keeps_nan_ = true;
  std::string file_ = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  // NOLINTBEGIN(readability-identifier-naming): the names are cuBLASLt's.
  TBE_LOADED_FUNCTION(file_, cublasLtMatmul);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulAlgoGetHeuristic);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulDescCreate);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulDescDestroy);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulDescSetAttribute);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulPreferenceCreate);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulPreferenceDestroy);
  TBE_LOADED_FUNCTION(file_, cublasLtMatmulPreferenceSetAttribute);
  TBE_LOADED_FUNCTION(file_, cublasLtMatrixLayoutCreate);
  TBE_LOADED_FUNCTION(file_, cublasLtMatrixLayoutDestroy);
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace tbe::cuda
