// Launches the dense model's kernels other than matrix products.
#pragma once

#include "dense/ops.h"
#include "kernels/cuda/api.h"

namespace tbe::cuda {

/// Adds the biases to a layer's output, and applies its ReLU if it has one.
void activate(const Queue& queue, const LayerArgs& args);
/// Takes the gradient of a layer's output back through its ReLU.
void mask_gradient(const Queue& queue, const LayerArgs& args);
void fill_with_ones(const Queue& queue, float* values, int64_t count);
void narrow_to_bf16(const Queue& queue, uint16_t* to, const float* from, int64_t count);

void interact_forward(const Queue& queue, const InteractionArgs& args);
void interact_backward(const Queue& queue, const InteractionArgs& args);
void cross_forward(const Queue& queue, const CrossArgs& args);
void cross_backward(const Queue& queue, const CrossArgs& args);
void logistic_loss(const Queue& queue, const LossArgs& args);

}  // namespace tbe::cuda
