#include "kernels/cpu/cache.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "kernels/cpu/prefetch.h"

namespace tbe::cpu {
namespace {

// One thread notes all uses of a shard, in order, so the same batches give the same counts.
struct Alone {
  static uint32_t exchange(uint32_t* word, uint32_t value) { return std::exchange(*word, value); }
  static uint32_t set_bits(uint32_t* word, uint32_t bits) {
    return std::exchange(*word, *word | bits);
  }
  static uint64_t increment(auto* count) { return (*count)++; }
};

void note_uses(const Prefetch& args, const Block& block, const Cache cache) {
  for (int64_t i = 0; i < block.ids; ++i) {
    prefetch(cache.slots + block.rows[std::min(i + 48, block.ids - 1)]);
    const uint32_t soon = cache.slots[block.rows[std::min(i + 24, block.ids - 1)]];
    prefetch(cache.lines + ((soon & Slot::kCached) != 0 ? soon & Slot::kNumber : 0));
    args.note_use<Alone>(cache, block.rows[i]);
  }
}

void move_rows(const Shard shard, const OffloadFile& file, const CacheMove* moves, int64_t count) {
  const int64_t bytes = shard.layout.weights_stride;
  const int64_t ahead = std::clamp<int64_t>(kBytesAhead / (2 * bytes), 1, 16);
  for (int64_t i = -ahead; i < count; ++i) {
    const CacheMove& soon = moves[std::min(i + ahead, count - 1)];
    if (soon.line != CacheMove::kNoLine) {
      prefetch_bytes(shard.home(soon.row).weights, bytes);
      prefetch_bytes(Prefetch::record(shard, soon.line), bytes);
    }
    if (i < 0) continue;
    CacheMove move = moves[i];
    if (std::exchange(move.writes_back, false))
      file.write(shard.home(move.old_row).weights, Prefetch::record(shard, move.line), bytes);
    Prefetch::move_row(shard, move, {});
  }
}

// Calls `body(shard, begin, end)` for each thread's share of each cached shard's `count(cache)`
// items.
template <class Count, class Body>
void share(ThreadPool& pool, const LookupBatch& work, const Count& count, const Body& body) {
  const int64_t parts = pool.threads();
  pool.run(work.shard_count * parts, [&](int64_t task, int /*thread*/) {
    const Shard& shard = work.shards[task / parts];
    const int64_t items = shard.cached() ? count(shard.cache) : 0;
    const int64_t begin = items * (task % parts) / parts;
    const int64_t end = items * (task % parts + 1) / parts;
    if (begin < end) body(shard, begin, end);
  });
}

}  // namespace

void prefetch_rows(ThreadPool& pool, const std::list<OffloadFile>& files, const Prefetch& args) {
  const LookupBatch& work = args.work;
  pool.run(work.block_count, [&](int64_t first, int /*thread*/) {
    const int32_t table = work.blocks[first].shard;
    const Shard& shard = work.shards[table];
    if (!shard.cached() || (first > 0 && work.blocks[first - 1].shard == table)) return;
    args.begin(static_cast<int32_t>(first));
    for (int64_t b = first; b < work.block_count && work.blocks[b].shard == table; ++b)
      note_uses(args, work.blocks[b], shard.cache);
  });
  share(pool, work, Prefetch::busy_sets, [&](const Shard& shard, int64_t begin, int64_t end) {
    int64_t evictions = 0;
    for (int64_t miss = begin; miss < end; ++miss)
      evictions += args.choose_lines(shard.cache, miss);
    std::atomic_ref(shard.cache.tally->evictions) += evictions;
  });
  share(
      pool, work, [](const Cache& cache) { return cache.tally->moves(); },
      [&](const Shard& shard, int64_t begin, int64_t end) {
        const auto file = std::ranges::find_if(
            files, [&](const OffloadFile& each) { return each.holds(shard.memory); });
        move_rows(shard, *file, args.moves + shard.cache.tally->first_move + begin, end - begin);
      });
}

void flush_cache(ThreadPool& pool, const Flush& args) {
  pool.run_ranges(args.shard.cache.line_count, 1 << 10, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) args.write_back(line, {});
  });
  pool.run_ranges(args.shard.rows, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) args.reset_row(row);
  });
}

}  // namespace tbe::cpu
