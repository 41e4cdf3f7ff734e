// The passes over the caches. Threads find their misses in any order, so which line a row gets may
// differ between runs.

#include "kernels/cuda/launch.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

struct Atomically {
  __device__ static uint32_t exchange(uint32_t* word, uint32_t value) {
    return atomicExch(word, value);
  }
  __device__ static uint32_t set_bits(uint32_t* word, uint32_t bits) {
    return atomicOr(word, bits);
  }
  __device__ static uint64_t increment(unsigned long long* count) { return atomicAdd(count, 1); }
};

__host__ __device__ inline int group_size_for_records(const Shard& shard) {
  return group_size(shard.layout.weights_stride / sizeof(RowLayout::Chunk));
}

TBE_KERNEL begin_each(Prefetch args) {
  const Group thread;
  for (int b = thread.first; b < args.work.block_count; b += thread.stride) args.begin(b);
}

TBE_KERNEL note_uses(const __grid_constant__ Prefetch args) {
  const Group thread;
  for (int b = blockIdx.y; b < args.work.block_count; b += gridDim.y) {
    const Block block = args.work.blocks[b];
    const Cache cache = args.work.shards[block.shard].cache;
    for (int64_t i = thread.first; cache.slots != nullptr && i < block.ids; i += thread.stride)
      args.note_use<Atomically>(cache, block.rows[i]);
  }
}

TBE_KERNEL choose_lines(const __grid_constant__ Prefetch args) {
  const Group thread;
  for (int s = blockIdx.y; s < args.work.shard_count; s += gridDim.y) {
    const Cache cache = args.work.shards[s].cache;
    if (cache.slots == nullptr) continue;
    int evictions = 0;
    for (int64_t miss = thread.first, end = Prefetch::busy_sets(cache); miss < end;
         miss += thread.stride)
      evictions += args.choose_lines(cache, miss);
    if (evictions > 0) atomicAdd(&cache.tally->evictions, evictions);
  }
}

TBE_KERNEL move_rows(LookupBatch work, const CacheMove* moves) {
  for (int s = blockIdx.y; s < work.shard_count; s += gridDim.y) {
    const Shard shard = work.shards[s];
    if (!shard.cached()) continue;
    const CacheTally tally = *shard.cache.tally;
    const Group group(group_size_for_records(shard));
    for (int64_t i = group.first; i < tally.moves(); i += group.stride)
      Prefetch::move_row(shard, moves[tally.first_move + i], {group.member, group.size});
  }
}

TBE_KERNEL write_back_lines(Flush args) {
  const Group group(group_size_for_records(args.shard));
  for (int64_t line = group.first; line < args.shard.cache.line_count; line += group.stride)
    args.write_back(line, {group.member, group.size});
}

TBE_KERNEL reset_rows(Flush args) {
  const Group thread;
  for (int64_t row = thread.first; row < args.shard.rows; row += thread.stride) args.reset_row(row);
}

}  // namespace

void CudaKernels::prefetch(const Prefetch& args) {
  const Queue queue = device_.queue(Stream::kPrepare);
  const LookupBatch& work = args.work;
  if (work.ids == 0) return;
  launch(queue, {work.block_count}, begin_each, args);
  launch(queue, {work.most_ids, work.block_count}, note_uses, args);
  launch(queue, {work.most_ids, work.shard_count}, choose_lines, args);
  launch(queue, {work.most_ids * group_size(work.most_dim, 4), work.shard_count}, move_rows, work,
         args.moves);
}

void CudaKernels::flush(const Flush& args) {
  const Queue queue = device_.queue();
  launch(queue, {int64_t{args.shard.cache.line_count} * group_size_for_records(args.shard)},
         write_back_lines, args);
  launch(queue, {args.shard.rows}, reset_rows, args);
}

}  // namespace tbe::cuda
