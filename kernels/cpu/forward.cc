#include "kernels/cpu/forward.h"

#include <algorithm>

namespace tbe::cpu {
namespace {

// Floats that a task moves: enough to pay for filling the prefetch queue, and few enough that a
// second panel finds the rows in the L2 cache.
constexpr int64_t kTaskFloats = 1 << 17;

}  // namespace

void Forward::run(ThreadPool& pool, const SimdKernels& kernels, const Work& work, float* output,
                  float* exchange) {
  task_ends_.resize(work.block_count);
  int64_t tasks = 0;
  bool decayed = false;
  for (int32_t b = 0; b < work.block_count; ++b) {
    const Block& block = work.blocks[b];
    const Shard& shard = work.shards[block.shard];
    const int64_t floats = (block.ids + block.pieces) * std::max(shard.dim, 16);
    tasks += std::min(block.pieces, (floats + kTaskFloats - 1) / kTaskFloats);
    task_ends_[b] = tasks;
    decayed = decayed || shard.stamps != nullptr;
  }
  float* decay = decay_.reserve(decayed ? work.ids : 0);

  pool.run(tasks, [&](int64_t task, int /*thread*/) {
    const int64_t b = std::ranges::upper_bound(task_ends_, task) - task_ends_.begin();
    const int64_t first = b == 0 ? 0 : task_ends_[b - 1];
    const int64_t parts = task_ends_[b] - first;
    const Block& block = work.blocks[b];
    kernels.pool({.shard = &work.shards[block.shard],
                  .block = &block,
                  .begin = block.pieces * (task - first) / parts,
                  .end = block.pieces * (task - first + 1) / parts,
                  .vectors = (block.direct ? output : exchange) + block.vectors,
                  .decay = decayed ? decay + block.first_id : nullptr});
  });
}

}  // namespace tbe::cpu
