// Launches the dense model's kernels other than matrix products.
#pragma once

#include "dense/ops.h"
#include "kernels/cuda/api.h"
#include "kernels/precision.h"

namespace tbe::cuda {

/// A matrix in bf16, for the tensor cores. It is null if the products take float32.
struct Rounded {
  uint16_t* values = nullptr;
  int64_t stride = 0;

  TBE_INLINE void set(int64_t row, int64_t column, float value) const {
    if (values != nullptr) values[row * stride + column] = Bf16Format::narrow(value);
  }
};

void round_matrix(const Queue& queue, const float* from, int64_t rows, int64_t columns, Rounded to);
/// Adds the biases to a layer's output, and applies its ReLU if it has one.
void activate(const Queue& queue, const LayerArgs& args, Rounded output);

/// A bias's gradient is first summed over so many parts of the samples, at most.
constexpr int64_t kBiasParts = 256;
/// Takes the gradient of a layer's output back through its ReLU, and gives that of the biases. With
/// `rounded`, the result goes only there.
void go_back_through_activation(const Queue& queue, const LayerArgs& args, Rounded rounded,
                                float* bias_parts);

/// Where a sample's dot products are worked out. The maps give -1 for what has no place.
struct DotRoom {
  /// The vectors of the groups whose members do not follow each other, by the joined column.
  Tensor vectors;
  int64_t vector_floats = 0;
  const int64_t* vector_of_column = nullptr;
  /// The products of all pairs of each group, or their gradients.
  float* pairs = nullptr;
  int64_t pair_floats = 0;
  const int64_t* column_of_pair = nullptr;
  /// By the number of the dot product.
  const int64_t* pair_of_dot = nullptr;
};

/// These two come before and after the products of forward, and the next two those of backward.
void join_vectors(const Queue& queue, const InteractionArgs& args, const DotRoom& room,
                  Rounded joined);
void take_dots(const Queue& queue, const InteractionArgs& args, const DotRoom& room,
               Rounded joined);
void spread_dots(const Queue& queue, const InteractionArgs& args, const DotRoom& room);
void split_gradient(const Queue& queue, const InteractionArgs& args, const DotRoom& room);

void cross_forward(const Queue& queue, const CrossArgs& args, Rounded output);
void cross_backward(const Queue& queue, const CrossArgs& args);
void logistic_loss(const Queue& queue, const LossArgs& args);

}  // namespace tbe::cuda
