// The dot products of a DLRM as batched matrix products: for each sample and group, the matrix of
// its members times its own transpose.
#pragma once

#include "dense/cuda/cublas.h"
#include "dense/cuda/kernels.h"
#include "kernels/buffer.h"

namespace tbe::cuda {

class Dots {
 public:
  /// `cublas` must outlive it.
  Dots(Device& device, const Cublas& cublas, const Architecture& architecture, int64_t capacity);

  void forward(const Queue& queue, const InteractionArgs& args, Rounded joined) const;
  void backward(const Queue& queue, const InteractionArgs& args) const;

 private:
  struct Members {
    int64_t count;
    int64_t dim;
    /// Members that follow each other are used where they lie. Others are gathered first.
    bool in_place;
    int64_t first;
    int64_t first_pair;
  };

  const Cublas& cublas_;
  std::vector<Members> groups_;
  Buffer<float> floats_;
  Buffer<int64_t> maps_;
  DotRoom room_;
};

}  // namespace tbe::cuda
