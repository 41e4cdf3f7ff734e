// The write-back cache of a shard: what one thread does in each pass, on any device.
//
// Any row may take any line, and its slot tells which. A prefetch has four passes:
//   1. `begin`, for each shard;
//   2. `note_use`, for each id: a hit pins its line, and each missed row joins a list once;
//   3. `choose_lines`, for each *set* of up to 16 lines. The misses go round the sets, and each
//   takes
//      the line of its set that is not pinned and has been used least recently, or least often;
//   4. `move_row`, for each miss.
// A row that finds no line is used where it lies. No result depends on what the cache holds.
#pragma once

#include <cstdint>

#include "kernels/views.h"

namespace tbe {

constexpr uint32_t kCacheWays = 16;
constexpr int64_t kMaxCacheLines = Slot::kNumber;

struct alignas(16) CacheLine {
  uint32_t row;
  /// The batches that have used the row, in the cache or out of it. 0 in an empty line.
  uint32_t uses;
  /// The latest of them.
  uint32_t batch;
  /// A bit for each holder whose batch used it.
  uint32_t holders;
};

struct CacheMove {
  static constexpr uint32_t kNoLine = ~0U;
  uint32_t row;
  uint32_t line;
  /// What the line held, and whether that has to go back first.
  uint32_t old_row;
  bool writes_back;
};

/// The tickets that are alive, each in the place of a *holder*. Nothing has to unpin a line: its
/// bit counts only while the holder has a ticket that is no younger than the line's latest use.
struct Pins {
  static constexpr int kHolders = 32;
  /// The number of the batch to prefetch, and its bit, if a holder was free.
  uint32_t batch = 0;
  uint32_t own_bit = 0;
  uint32_t taken = 0;
  /// For each holder, the batches that have come since its own.
  uint32_t ages[kHolders] = {};

  TBE_INLINE uint32_t holding(uint32_t holders, uint32_t latest_use) const {
    uint32_t bits = 0;
    for (int h = 0; h < kHolders && (holders & taken) >> h != 0; ++h)
      bits |= ages[h] >= batch - latest_use ? 1U << h : 0;
    return bits & holders & taken;
  }
};

struct Prefetch {
  LookupBatch work;
  CacheAlgorithm algorithm = CacheAlgorithm::kLru;
  Pins pins;
  /// Room for one for each id.
  CacheMove* moves = nullptr;

  TBE_INLINE void begin(int32_t block) const {
    const int32_t shard = work.blocks[block].shard;
    CacheTally* tally = work.shards[shard].cache.tally;
    if (tally == nullptr || (block > 0 && work.blocks[block - 1].shard == shard)) return;
    tally->missed_before = tally->misses;
    tally->first_move = work.blocks[block].first_id;
  }

  /// `Shared` has `exchange`, `set_bits` and `increment`, which return the old value. They must be
  /// atomic if several threads work on a shard.
  template <class Shared>
  TBE_INLINE void note_use(const Cache& cache, uint32_t row) const {
    const uint32_t slot = cache.slots[row];
    if ((slot & Slot::kCached) != 0) {
      CacheLine& line = cache.lines[slot & Slot::kNumber];
      if (line.batch == pins.batch) return;
      const uint32_t earlier = Shared::exchange(&line.batch, pins.batch);
      if (earlier == pins.batch) return;
      line.holders = pins.holding(line.holders, earlier) | pins.own_bit;
      line.uses = one_more(line.uses);
      Shared::increment(&cache.tally->hits);
    } else if ((slot & Slot::kMarked) == 0 &&
               (Shared::set_bits(cache.slots + row, Slot::kMarked) & Slot::kMarked) == 0) {
      const uint64_t miss = Shared::increment(&cache.tally->misses) - cache.tally->missed_before;
      moves[cache.tally->first_move + miss] = {row, CacheMove::kNoLine, 0, false};
    }
  }

  TBE_INLINE static uint32_t sets(const Cache& cache) {
    return (cache.line_count - 1) / kCacheWays + 1;
  }

  /// The sets that get a miss.
  TBE_INLINE static int64_t busy_sets(const Cache& cache) {
    return cache.tally->moves() < sets(cache) ? cache.tally->moves() : sets(cache);
  }

  /// For the set of this miss, which is below `busy_sets`. Returns how many rows it evicts. The
  /// larger sets come first, so an empty cache fills up before it evicts.
  TBE_INLINE int choose_lines(const Cache& cache, int64_t first_miss) const {
    const CacheTally& tally = *cache.tally;
    const uint32_t count = sets(cache);
    const auto set =
        static_cast<uint32_t>((tally.missed_before - tally.missed_at_reset + first_miss) % count);
    const uint32_t larger = cache.line_count % count;
    const uint32_t begin = cache.line_count / count * set + (set < larger ? set : larger);
    const uint32_t end = begin + cache.line_count / count + (set < larger ? 1 : 0);
    int evictions = 0;
    for (int64_t miss = first_miss; miss < tally.moves(); miss += count) {
      const uint32_t victim = least_wanted(cache.lines, begin, end);
      if (victim == CacheMove::kNoLine) break;
      CacheLine& line = cache.lines[victim];
      CacheMove& move = moves[tally.first_move + miss];
      move.line = victim;
      if (line.uses > 0) {
        move.old_row = line.row;
        move.writes_back = (cache.slots[line.row] & Slot::kMarked) != 0;
        cache.slots[line.row] = line.uses;
        ++evictions;
      }
      line = {move.row, one_more(cache.slots[move.row] & Slot::kNumber), pins.batch, pins.own_bit};
      cache.slots[move.row] = Slot::kCached | victim;
    }
    return evictions;
  }

  TBE_INLINE static void move_row(const Shard& shard, const CacheMove& move, Strided own) {
    if (move.line != CacheMove::kNoLine) {
      char* line = record(shard, move.line);
      if (move.writes_back) copy_record(shard, line, shard.home(move.old_row).weights, own);
      copy_record(shard, shard.home(move.row).weights, line, own);
    } else if (own.first == 0) {
      shard.cache.slots[move.row] = one_more(shard.cache.slots[move.row] & Slot::kNumber);
    }
  }

  TBE_INLINE static char* record(const Shard& shard, int64_t line) {
    return shard.cache.records + line * shard.layout.weights_stride;
  }

  TBE_INLINE static void copy_record(const Shard& shard, const char* from, char* to, Strided own) {
    using Chunk = RowLayout::Chunk;
    const auto chunks = static_cast<int32_t>(shard.layout.weights_stride / sizeof(Chunk));
    for (int32_t c = own.first; c < chunks; c += own.step)
      reinterpret_cast<Chunk*>(to)[c] = reinterpret_cast<const Chunk*>(from)[c];
  }

 private:
  TBE_INLINE static uint32_t one_more(uint32_t uses) {
    return uses < Slot::kNumber ? uses + 1 : uses;
  }

  TBE_INLINE uint32_t least_wanted(const CacheLine* lines, uint32_t begin, uint32_t end) const {
    uint32_t victim = CacheMove::kNoLine;
    uint64_t lowest = ~uint64_t{0};
    for (uint32_t i = begin; i < end; ++i) {
      const CacheLine line = lines[i];
      if (line.uses == 0) return i;
      const uint32_t age = pins.batch - line.batch;
      const uint64_t worth =
          uint64_t{algorithm == CacheAlgorithm::kLfu ? line.uses : 0} << 32 | ~age;
      if (worth >= lowest || age == 0 || pins.holding(line.holders, line.batch) != 0) continue;
      victim = i;
      lowest = worth;
    }
    return victim;
  }
};

/// Writes back a shard's lines in one pass, and marks them clean or empty in a second.
struct Flush {
  Shard shard;
  /// If true, the flush also empties the cache and forgets every row's uses.
  bool empties = false;

  TBE_INLINE void write_back(int64_t index, Strided own) const {
    const CacheLine line = shard.cache.lines[index];
    if (line.uses > 0 && (shard.cache.slots[line.row] & Slot::kMarked) != 0)
      Prefetch::copy_record(shard, Prefetch::record(shard, index), shard.home(line.row).weights,
                            own);
  }

  /// It is called for each row. There are no more lines than rows.
  TBE_INLINE void reset_row(int64_t row) const {
    const Cache& cache = shard.cache;
    cache.slots[row] &= empties ? 0 : ~Slot::kMarked;
    if (empties && row < cache.line_count) cache.lines[row] = {};
    if (empties && row == 0) cache.tally->missed_at_reset = cache.tally->misses;
  }
};

}  // namespace tbe
