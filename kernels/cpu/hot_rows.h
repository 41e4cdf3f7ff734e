// A row that has a quarter of a large shard's ids would keep one thread busy. All threads add up
// its gradients in *chunks* instead, and list the other uses on the way, so it stays out of the
// sort. The ids alone decide the row and the chunks, so the number of threads changes no bit.
#pragma once

#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

class HotRows {
 public:
  explicit HotRows(Device& device) : uses_(device), sums_(device) {}

  struct Chunk : PieceRange {
    uint32_t row = 0;
    /// The number of the block's first gradient among those of its shard.
    int64_t first_gradient = 0;
    /// `sum_chunks` gives these. The first chunk of a shard gets the sum of all.
    std::span<Use> other_uses{};
    float* sum = nullptr;
  };
  /// The chunks of one shard. There are none unless it has a hot row.
  struct Chunks {
    size_t first = 0;
    size_t count = 0;
  };

  void clear() { chunks_.clear(); }
  /// With weights, each id has a gradient of its own.
  Chunks look_at(const Shard& shard, std::span<const Block> blocks, bool weighted);
  void sum_chunks(ThreadPool& pool, const SimdKernels& kernels, bool weighted,
                  const float* gradient, const float* exchange);
  std::span<const Chunk> operator[](Chunks some) const {
    return std::span(chunks_).subspan(some.first, some.count);
  }

 private:
  std::vector<Chunk> chunks_;
  Buffer<Use> uses_;
  Buffer<float> sums_;
};

}  // namespace tbe::cpu
