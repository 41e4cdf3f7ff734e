// Shares out the update of a batch among the threads. A task collects, sorts and updates the rows
// of one shard, or of one part of a busy shard, without waiting for any other. Each row belongs to
// one task and is summed in the order of its uses, so the number of threads changes no bit.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/hot_rows.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

/// The blocks of one shard, and the part of its rows that a task takes.
struct ShardPart {
  std::span<const Block> blocks;
  const Shard* shard = nullptr;
  /// It is null unless the shard is updated in two stages.
  const SummedRows* summed = nullptr;
  int64_t pieces = 0;
  int64_t ids = 0;
  bool weighted = false;
  uint32_t part = 0;
  /// A power of two.
  uint32_t parts = 1;
  HotRows::Chunks hot{};

  /// With weights, each id has one of its own.
  int64_t gradients() const { return weighted ? ids : pieces; }
  /// It is padded so that each gradient starts on a cache line, or shares one evenly.
  int64_t packed_stride() const {
    return shard->dim > 8 ? RowLayout::round_up(shard->dim, 16)
                          : std::bit_ceil<uint32_t>(shard->dim);
  }
  int64_t cost() const { return ids * (shard->dim + 32) / parts; }
};

/// Updates a task's rows, and counts them.
void update_rows(const SimdKernels& kernels, const UpdateTask& task);
/// Adds the squares of a task's gradients to a sum that other threads add to as well.
void add_squares(const SimdKernels& kernels, const UpdateTask& task, ExactSum& sum);

class Backward {
 public:
  explicit Backward(Device& device)
      : hot_rows_(device), uses_(device), gradients_(device), floats_(device), packed_(device) {}

  /// The arrays that the blocks' vectors lie in.
  struct Arrays {
    const float* gradient;
    const float* exchange;
  };

  /// Updates the rows, or fills their slots. Frozen shards are left out unless `with_frozen`.
  void update(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work, Arrays arrays,
              bool with_frozen);
  void add_squares(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                   Arrays arrays, ExactSum* sums);

 private:
  void plan_tasks(const LookupBatch& work, int threads, bool with_frozen);
  /// Calls `use` with each task's sorted uses.
  template <class Body>
  void run_tasks(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                 Arrays arrays, const Body& use);

  std::vector<ShardPart> tasks_;
  HotRows hot_rows_;
  /// Two for each id that is being sorted.
  Buffer<Use> uses_;
  /// These three hold a slice for each thread.
  Buffer<PieceGradient> gradients_;
  Buffer<float> floats_;
  Buffer<float> packed_;
};

}  // namespace tbe::cpu
