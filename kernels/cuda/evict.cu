// Makes room in the partitions that are over their capacity. A block of threads takes a partition.
// It finds the worth up to which keys must go a byte at a time, as a radix select does.

#include "kernels/cuda/keys.h"

namespace tbe::cuda {
namespace {

constexpr int kDigits = 256;

// All threads of a block call these functions together.

// It waits for what the threads have released, and before they release more.
__device__ int64_t shared_excess(const KeyTable& table, uint32_t partition) {
  __syncthreads();
  const int64_t excess =
      ManyThreads::load(table.held + partition) - table.map.capacity_of(partition, table.capacity);
  __syncthreads();
  return excess;
}

// Calls `visit(at, worth)` for this thread's share of the keys that may be evicted.
template <class Visit>
__device__ void for_candidates(const KeyTable& table, HashRange range, uint32_t present,
                               const Visit& visit) {
  table.index.scan(range, threadIdx.x, kThreads, [&](uint32_t at) {
    const KeyEntry entry = table.index.entries[at];
    if (entry.used != present) visit(at, table.worth(entry, present));
  });
}

// Returns a worth that `wanted` candidates do not exceed, or that none does if there are no more.
__device__ Worth select_worth(const KeyTable& table, HashRange range, uint32_t present,
                              int64_t wanted) {
  __shared__ uint32_t counts[kDigits];
  Worth known = 0;
  for (int shift = table.uses == nullptr ? 88 : 120;; shift -= 8) {
    __syncthreads();
    for (int digit = threadIdx.x; digit < kDigits; digit += kThreads) counts[digit] = 0;
    __syncthreads();
    for_candidates(table, range, present, [&](uint32_t /*at*/, Worth worth) {
      if ((worth ^ known) >> shift < kDigits)
        atomicAdd(counts + static_cast<uint8_t>(worth >> shift), 1U);
    });
    __syncthreads();
    int digit = 0;
    for (; digit < kDigits - 1 && counts[digit] < wanted; ++digit) wanted -= counts[digit];
    known |= static_cast<Worth>(digit) << shift;
    if (counts[digit] <= wanted) return known | ((Worth{1} << shift) - 1);
  }
}

// The first warp goes through the partition's misses from the last.
__device__ void drop_newcomers(const KeyTable& table, const TableMisses& part, HashRange range,
                               int64_t wanted) {
  if (threadIdx.x >= kWarp) return;
  const Group warp(kWarp);
  const int64_t begin = part.search(range.first(), false, 0, part.count);
  for (int64_t end = part.search(range.last(), true, begin, part.count); wanted > 0 && end > begin;
       end -= kWarp) {
    const int64_t i = end - 1 - warp.member;
    const bool is_newcomer = i >= begin && part.is_newcomer(i);
    const unsigned newcomers = warp.vote(is_newcomer);
    if (is_newcomer && __popc(newcomers & ((1U << warp.member) - 1)) < wanted)
      KeyUpdate::drop<ManyThreads>(table, part.misses[i]);
    wanted -= __popc(newcomers);
  }
}

__device__ void evict_from(const KeyTable& table, const TableMisses& part, uint32_t partition) {
  const HashRange range = table.map.range_of_partitions(partition, partition + 1);
  if (table.oldest < INT32_MAX) table.release_expired<ManyThreads>(range, threadIdx.x, kThreads);
  const int64_t excess = shared_excess(table, partition);
  if (excess <= 0) return;
  const Worth limit = select_worth(table, range, part.present, table.to_evict(partition, excess));
  Total count = 0;
  for_candidates(table, range, part.present, [&](uint32_t at, Worth worth) {
    if (worth > limit) return;
    table.release<ManyThreads>(at);
    ++count;
  });
  if (count > 0) atomicAdd(&table.tally->evicted, count);
  drop_newcomers(table, part, range, shared_excess(table, partition));
}

TBE_KERNEL evict_each(KeyUpdate args) {
  for (int t = blockIdx.y; t < args.work.shard_count; t += gridDim.y) {
    if (!args.evicts(t)) continue;
    const KeyTable& table = shared_copy(args.tables[t]);
    for (uint32_t p = table.first_partition + blockIdx.x; p < table.end_partition; p += gridDim.x) {
      if (shared_excess(table, p) > 0) evict_from(table, args.parts[t], p);
    }
  }
}

}  // namespace

void evict(const Queue& queue, const KeyUpdate& args) {
  launch(queue, {args.most_partitions * kThreads, args.work.shard_count}, evict_each, args);
}

}  // namespace tbe::cuda
