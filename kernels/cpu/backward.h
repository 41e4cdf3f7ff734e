// Shares out the update of a batch among the threads. A task collects, sorts and updates the rows
// of one shard, or of one part of a busy shard, without waiting for any other. Each row belongs to
// one task and is summed in the order of its uses, so the number of threads changes no bit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

/// The blocks of one shard, and the part of its rows that a task takes.
struct ShardPart {
  std::span<const Block> blocks;
  const Shard* shard = nullptr;
  int64_t pieces = 0;
  int64_t ids = 0;
  /// Then `pieces` counts the ids, since each has a gradient of its own.
  bool weighted = false;
  uint32_t part = 0;
  /// A power of two.
  uint32_t parts = 1;

  int64_t cost() const { return ids * (shard->dim + 32) / parts; }
};

class Backward {
 public:
  explicit Backward(Backend& backend) : uses_(backend), gradients_(backend), floats_(backend) {}

  void run(ThreadPool& pool, const SimdKernels& kernels, OptimizerType type, const Work& work,
           const float* gradient, const float* exchange);

 private:
  void plan_tasks(const Work& work, int threads);

  std::vector<ShardPart> tasks_;
  /// Two for each id of the batch.
  Buffer<Use> uses_;
  /// These two hold a slice for each thread.
  Buffer<PieceGradient> gradients_;
  Buffer<float> floats_;
};

}  // namespace tbe::cpu
