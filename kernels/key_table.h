// A key table's shard as kernels see it, and what one thread does to one key, on any device.
#pragma once

#include <cstdint>

#include "kernels/key_index.h"
#include "kernels/views.h"

namespace tbe {

/// A block of a key table, whose ids each have a hash, and room for their slot and their entry.
struct KeyBlock {
  const uint32_t* low_halves;
  const uint32_t* high_halves;
  uint32_t* slots;
  uint32_t* entries;
  /// It is 0 for the block of a table without keys.
  int64_t ids;

  static constexpr int kWordsForId = 2;

  TBE_INLINE explicit KeyBlock(const Block& block)
      : low_halves(block.hashes), ids(block.hashes == nullptr ? 0 : block.ids) {
    high_halves = low_halves + (block.weights == nullptr ? ids : 2 * ids);
    slots = const_cast<uint32_t*>(block.rows);
    entries = slots + ids;
  }

  TBE_INLINE uint64_t hash(int64_t id) const {
    return uint64_t{high_halves[id]} << 32 | low_halves[id];
  }
  TBE_INLINE void set(int64_t id, KeyPlace place) const {
    slots[id] = place.slot;
    entries[id] = place.entry;
  }
};

/// A count-min sketch of the uses of keys without a row. A key's counters lie in one *line*, and
/// are only ever raised, so the least of them is never below its uses.
struct UseCounters {
  static constexpr int kLineBytes = 64;
  static constexpr int kOfKey = 4;

  uint8_t* lines = nullptr;
  /// A hash's line is its highest bits, and this shard has those from `first_line` on.
  uint32_t shift = 0;
  uint32_t first_line = 0;
  /// By line.
  Marks changed{};

  TBE_INLINE uint8_t* line_of(uint64_t hash) const {
    return lines + ((hash >> shift) - first_line) * kLineBytes;
  }

  /// Returns the key's uses so far, with these. Only one thread may work on a line.
  TBE_INLINE int64_t add(uint64_t hash, int64_t uses) const {
    uint8_t* line = line_of(hash);
    changed.set((hash >> shift) - first_line);
    const auto counter = [&](int i) -> uint8_t& {
      return line[hash >> (6 * i) & (kLineBytes - 1)];
    };
    uint8_t least = UINT8_MAX;
    for (int i = 0; i < kOfKey; ++i) least = counter(i) < least ? counter(i) : least;
    const auto total = static_cast<uint8_t>(least + uses < UINT8_MAX ? least + uses : UINT8_MAX);
    for (int i = 0; i < kOfKey; ++i) counter(i) = counter(i) < total ? total : counter(i);
    return total;
  }
};

/// Keys are evicted in the order of this number, from the least. No two keys have the same.
using Worth = __uint128_t;

struct KeyTable {
  KeyIndex index{};
  /// It is null unless this rank has some of the table's partitions.
  KeyTally* tally = nullptr;
  /// A stack.
  uint32_t* free_slots = nullptr;
  /// Under LFU, by slot: the updates that have touched the key.
  int32_t* uses = nullptr;
  /// If the table has a limit, by partition: its keys.
  uint32_t* held = nullptr;
  UseCounters counters{};
  /// The hashes of the keys that have left since the last save, as far as there is room for them.
  uint64_t* released = nullptr;
  Total room_for_released = 0;
  KeyMap map{};
  /// This shard's partitions.
  uint32_t first_partition = 0;
  uint32_t end_partition = 0;
  /// The table's `rows`.
  int64_t capacity = 0;
  int32_t min_count = 1;
  /// The greatest age at which a key has not expired.
  int32_t oldest = INT32_MAX;
  float init_range = 0;

  TBE_INLINE Liveness liveness() const { return {tally->now, oldest}; }

  /// By how many keys a partition is over its capacity.
  TBE_INLINE int64_t excess(uint32_t partition) const {
    return held[partition] - map.capacity_of(partition, capacity);
  }

  /// A full partition evicts a sixteenth of its keys at once, so that it is seldom scanned.
  TBE_INLINE int64_t to_evict(uint32_t partition, int64_t too_many) const {
    const int64_t least = map.capacity_of(partition, capacity) / 16;
    return too_many > least ? too_many : least;
  }

  /// `present` is the update under way, which has not touched this entry.
  TBE_INLINE Worth worth(const KeyEntry& entry, uint32_t present) const {
    const uint64_t count = uses == nullptr ? 0 : uses[entry.slot];
    return Worth{count << 32 | (entry.used - present)} << 64 | entry.hash;
  }

  template <class Shared>
  TBE_INLINE void touch(KeyPlace place, uint32_t present) const {
    uint32_t* used = &index.entries[place.entry].used;
    if (Shared::exchange(used, present, uses != nullptr) == present || uses == nullptr) return;
    if (uses[place.slot] < INT32_MAX) ++uses[place.slot];
  }

  template <class Shared>
  TBE_INLINE void add_to_partition(uint64_t hash, int32_t keys) const {
    if (held != nullptr) Shared::add(held + map.partition_of(hash), static_cast<uint32_t>(keys));
  }

  /// Takes a key out of the index, and frees its slot.
  template <class Shared>
  TBE_INLINE void release(uint32_t at) const {
    const KeyEntry entry = index.entries[at];
    free_slots[Shared::add(&tally->free_slots, Total{1})] = entry.slot;
    add_to_partition<Shared>(entry.hash, -1);
    if (const Total place = Shared::add(&tally->released, Total{1}); place < room_for_released) {
      released[place] = entry.hash;
    } else {
      Shared::add(&tally->unlisted, Total{1});
    }
    index.remove<Shared>(at);
  }

  /// See `KeyIndex::scan` for `first` and `step`.
  template <class Shared>
  TBE_INLINE void release_expired(HashRange range, int64_t first, int64_t step) const {
    const Liveness is_live = liveness();
    Total count = 0;
    index.scan(range, first, step, [&](uint32_t at) {
      if (is_live(index.entries[at])) return;
      release<Shared>(at);
      ++count;
    });
    if (count > 0) Shared::add(&tally->expired, count);
  }

  /// Once all threads have taken theirs, one must call `end_taking`.
  template <class Shared>
  TBE_INLINE uint32_t take_slot() const {
    const auto left = static_cast<int64_t>(Shared::add(&tally->free_slots, ~Total{0}));
    if (left > 0) return free_slots[left - 1];
    return kFirstSlot + static_cast<uint32_t>(Shared::add(&tally->slots, Total{1}));
  }
  TBE_INLINE void end_taking() const {
    if (static_cast<int64_t>(tally->free_slots) < 0) tally->free_slots = 0;
  }

  /// Gives a new key's row its initial weights and no state. It owes no decay from before `stamp`.
  TBE_INLINE void start_row(const Shard& shard, uint64_t hash, uint32_t slot, double stamp,
                            Strided own) const {
    const auto key = static_cast<uint64_t>(key_of_hash(hash));
    const uint64_t row_key = random_bits(shard.key, key);
    const float range = init_range;
    const Row row = shard.find(slot);
    store_weights(shard.precision, row.weights, shard.dim, own,
                  [=](int32_t column) { return random_weight(row_key, column, range); });
    for (int32_t c = own.first; c < shard.state_width; c += own.step) row.state[c] = 0;
    if (own.first > 0) return;
    if (shard.stamped()) *row.stamp = stamp;
    // A key below 2^32 so gets the noise that this row of a plain table has.
    if (shard.seeds != nullptr)
      shard.seeds[slot] = static_cast<uint32_t>(key + (key >> 32) * 0x9e3779b9U);
    if (uses != nullptr) uses[slot] = 1;
    shard.mark_written(slot);
  }
};

}  // namespace tbe
