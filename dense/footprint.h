// The memory and the work of a job's dense model, for the planner. This needs no BLAS.
#pragma once

#include <cstdint>

#include "dense/architecture.h"
#include "sharding/plan.h"

namespace tbe {

/// Rounds up, so that every activation starts on a cache line.
inline int64_t padded(int64_t samples) { return (samples + 15) / 16 * 16; }
/// The tensor cores are fastest on rows of bf16 that start on 16 bytes.
inline int64_t rounded_stride(int64_t columns) { return (columns + 7) / 8 * 8; }

int64_t widest_output(const Architecture& architecture);
/// The floats of all activations and their gradients, for batches of up to `capacity` samples.
int64_t activation_floats(const Architecture& architecture, int64_t capacity);

/// Estimates the bytes that the model, its optimizer and its all-reduce take on the fullest rank.
double dense_bytes(const Job& job, int64_t capacity, const Cluster& cluster);
/// The cost of a step in which each rank has `samples` samples.
DenseCost dense_cost(const Job& job, int64_t samples, int ranks);

}  // namespace tbe
