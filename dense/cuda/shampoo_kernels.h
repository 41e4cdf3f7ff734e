// Launches Shampoo's kernels other than matrix products.
#pragma once

#include "dense/shampoo/ops.h"
#include "kernels/cuda/api.h"

namespace tbe::cuda {

void begin_shampoo(const Queue& queue, const Optimizers& optimizer, shampoo::Rule* rule);
/// Also decays the factors. The caller then adds the products of `weighted`, which is zero while
/// the rule is frozen.
void observe_gradients(const Queue& queue, const shampoo::BlockList& own);
void measure_preconditioned(const Queue& queue, const shampoo::BlockList& own);
void finish_directions(const Queue& queue, const shampoo::BlockList& own, bool preconditioned);
void descend(const Queue& queue, const shampoo::BlockList& all);

}  // namespace tbe::cuda
