#include "kernels/cpu/forward.h"

#include <algorithm>

namespace tbe::cpu {
namespace {

// Floats that a task moves: enough to pay for filling the prefetch queue, and few enough that a
// second panel finds the rows in the L2 cache.
constexpr int64_t kTaskFloats = 1 << 17;

}  // namespace

template <class Body>
void Forward::share(ThreadPool& pool, const LookupBatch& work, const Body& body) {
  task_ends_.resize(work.block_count);
  int64_t tasks = 0;
  for (int32_t b = 0; b < work.block_count; ++b) {
    const Block& block = work.blocks[b];
    const int64_t floats = (block.ids + block.pieces) * std::max(work.shards[block.shard].dim, 16);
    tasks += std::min(block.pieces, (floats + kTaskFloats - 1) / kTaskFloats);
    task_ends_[b] = tasks;
  }
  pool.run(tasks, [&](int64_t task, int /*thread*/) {
    const int64_t b = std::ranges::upper_bound(task_ends_, task) - task_ends_.begin();
    const int64_t first = b == 0 ? 0 : task_ends_[b - 1];
    const int64_t parts = task_ends_[b] - first;
    const Block& block = work.blocks[b];
    body(PieceRange{&work.shards[block.shard], &block, block.pieces * (task - first) / parts,
                    block.pieces * (task - first + 1) / parts});
  });
}

void Forward::run(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                  float* output, float* exchange) {
  const bool listed = !work.plain || work.weighted;
  PoolTerm* terms = terms_.reserve(listed ? work.ids : 0);
  share(pool, work, [&](const PieceRange& range) {
    const Block& block = *range.block;
    kernels.pool({range, (block.direct ? output : exchange) + block.vectors,
                  listed ? terms + block.first_id : nullptr});
  });
}

void Forward::weight_gradients(ThreadPool& pool, const SimdKernels& kernels,
                               const LookupBatch& work, const float* gradient,
                               const float* exchange, float* results) {
  share(pool, work, [&](const PieceRange& range) {
    const Block& block = *range.block;
    kernels.weight_gradients(range, (block.direct ? gradient : exchange) + block.vectors,
                             results + block.first_result);
  });
}

}  // namespace tbe::cpu
