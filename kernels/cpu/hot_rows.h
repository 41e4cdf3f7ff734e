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

  /// The chunks of one shard. There are none unless it has a hot row.
  struct Chunks {
    size_t first = 0;
    size_t count = 0;
  };

  void clear() { chunks_.clear(); }
  /// With weights, each id has a gradient of its own.
  Chunks look_at(const Shard& shard, std::span<const Block> blocks, bool weighted);
  /// The first chunk of a shard gets the sum of all.
  void sum_chunks(ThreadPool& pool, const SimdKernels& kernels, bool weighted,
                  const float* gradient, const float* exchange);
  std::span<const HotChunk> operator[](Chunks some) const {
    return std::span(chunks_).subspan(some.first, some.count);
  }

 private:
  std::vector<HotChunk> chunks_;
  Buffer<Use> uses_;
  Buffer<float> sums_;
};

}  // namespace tbe::cpu
