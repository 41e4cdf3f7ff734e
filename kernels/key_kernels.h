// What turns keys into slots on a device.
//
// A lookup only *finds*. An update then has these passes, and no result depends on the order of
// their threads, though which slot a key gets does:
//   1. `touch` notes the use of each key that was found, and lists the others as *misses*;
//   2. the misses are sorted by hash, which brings a key's uses, its counters and its partition
//      together. The first miss of each key is its *head*;
//   3. `admit` counts each key's uses, and lets those in that have enough;
//   4. each partition that is now over its capacity evicts, and if that is not enough, drops the
//      newcomers with the highest hashes;
//   5. `insert` gives each newcomer a slot, and `finish` tells every miss its slot;
//   6. `start_row` gives the new rows their first values.
#pragma once

#include <cstdint>

#include "kernels/device.h"
#include "kernels/key_table.h"

namespace tbe {

struct KeyLookup {
  LookupBatch work;
  const KeyTable* tables = nullptr;
  /// If not null, each table's number of misses is added here.
  Total* misses = nullptr;
  /// Whether the tallies count these lookups.
  bool counts = false;

  template <class Shared>
  TBE_INLINE void report(int32_t table, Total lookups, Total missed) const {
    if (counts && lookups > 0) Shared::add(&tables[table].tally->lookups, lookups);
    if (counts && missed > 0) Shared::add(&tables[table].tally->missed, missed);
    if (misses != nullptr && missed > 0) Shared::add(misses + table, missed);
  }
};

struct KeyMiss {
  uint64_t hash;
  /// Where its block wants the slot. Between passes 3 and 5, a newcomer's head has `kAdmitted`
  /// there.
  uint32_t* slot;

  static constexpr uint32_t kAdmitted = ~0U;
};

/// Why keys are to get slots.
enum class KeyUse {
  kUpdate,
  /// A write admits every key and is no update. It leaves its keys with the age -1.
  kWrite,
  /// A load admits every key, touches none, and evicts none.
  kLoad,
  /// To sum a gradient by key, each new key gets a number beyond the slots. Nothing else changes.
  kNumbering,
};

/// A table's part of an update. The kernels fill it in.
struct TableMisses {
  KeyMiss* misses;
  int64_t count;
  /// Those that pass 1 has listed so far.
  Total listed;
  /// What a key that is touched gets for `KeyEntry::used`.
  uint32_t present;
  /// Whether a miss has gone to `kDiscardSlot`.
  uint32_t discards;
  /// It is false if the table is frozen, or the update is skipped.
  bool changes;

  /// The first miss that is not below `hash`, or above it if `after`.
  TBE_INLINE int64_t search(uint64_t hash, bool after, int64_t begin, int64_t end) const {
    while (begin < end) {
      const int64_t middle = (begin + end) / 2;
      const bool is_before = after ? misses[middle].hash <= hash : misses[middle].hash < hash;
      is_before ? begin = middle + 1 : end = middle;
    }
    return begin;
  }
  TBE_INLINE bool is_head(int64_t i) const {
    return i == 0 || misses[i - 1].hash != misses[i].hash;
  }
  TBE_INLINE int64_t head_of(int64_t i) const {
    return is_head(i) ? i : is_head(i - 1) ? i - 1 : search(misses[i].hash, false, 0, i);
  }
  TBE_INLINE int64_t next_head(int64_t i) const {
    return i + 1 == count || is_head(i + 1) ? i + 1 : search(misses[i].hash, true, i, count);
  }
  TBE_INLINE bool is_newcomer(int64_t i) const {
    return is_head(i) && *misses[i].slot == KeyMiss::kAdmitted;
  }
};

/// Its blocks have been through `find`, since the tables last changed.
struct KeyUpdate {
  LookupBatch work;
  const KeyTable* tables = nullptr;
  KeyUse use = KeyUse::kUpdate;
  /// The one table that a write or a load is for.
  int32_t only_table = -1;
  /// By table, as `find` counted them, and then their sum and the largest.
  const Total* miss_counts = nullptr;
  int64_t all_misses = 0;
  int64_t most_misses = 0;
  /// The most partitions that a shard with a limit has.
  int64_t most_partitions = 0;
  /// Room for all misses, and for each table's part.
  KeyMiss* misses = nullptr;
  TableMisses* parts = nullptr;

  /// Comes first, for each table. `earlier` counts the misses of those before it.
  TBE_INLINE void begin(int32_t t, int64_t earlier) const {
    KeyTally* tally = tables[t].tally;
    const bool updates = use == KeyUse::kUpdate;
    const bool changes = tally != nullptr && use != KeyUse::kNumbering &&
                         (updates ? !work.shards[t].clock->scalars.frozen() : t == only_table);
    if (changes && updates) ++tally->now;
    const uint32_t present = changes ? tally->now + (use == KeyUse::kWrite ? 1 : 0) : 0;
    parts[t] = {misses + earlier, static_cast<int64_t>(miss_counts[t]), 0, present, 0, changes};
  }

  TBE_INLINE bool touches(int32_t t) const { return parts[t].changes && use != KeyUse::kLoad; }
  TBE_INLINE bool evicts(int32_t t) const { return touches(t) && tables[t].held != nullptr; }

  /// It is called for each miss. The first of a line of counters does the work for all of them.
  template <class Shared>
  TBE_INLINE void admit(const KeyTable& table, const TableMisses& part, int64_t first) const {
    const bool counts = use == KeyUse::kUpdate && table.min_count > 1;
    const auto line = [&](int64_t i) {
      return part.misses[i].hash >> (counts ? table.counters.shift : 0);
    };
    if (first > 0 && line(first - 1) == line(first)) return;
    for (int64_t i = first, next = 0; i < part.count && line(i) == line(first); i = next) {
      next = part.next_head(i);
      const KeyMiss miss = part.misses[i];
      if (counts && table.counters.add(miss.hash, next - i) < table.min_count) continue;
      *miss.slot = KeyMiss::kAdmitted;
      table.add_to_partition<Shared>(miss.hash, 1);
    }
  }

  template <class Shared>
  TBE_INLINE static void drop(const KeyTable& table, const KeyMiss& newcomer) {
    *newcomer.slot = kZeroSlot;
    table.add_to_partition<Shared>(newcomer.hash, -1);
    Shared::add(&table.tally->dropped, Total{1});
  }

  template <class Shared>
  TBE_INLINE void insert(const KeyTable& table, const TableMisses& part, int64_t i) const {
    if (!part.is_newcomer(i)) return;
    const uint32_t slot = *part.misses[i].slot = table.take_slot<Shared>();
    table.index.insert<Shared>({part.misses[i].hash, slot, part.present}, &table.tally->end_bucket);
    if (use != KeyUse::kLoad) Shared::add(&table.tally->made, Total{1});
  }

  /// It is called for each miss of a table that changes.
  template <class Shared>
  TBE_INLINE void finish(int32_t t, int64_t i) const {
    TableMisses& part = parts[t];
    if (i == 0) tables[t].end_taking();
    const uint32_t slot = Shared::load(part.misses[part.head_of(i)].slot);
    *part.misses[i].slot = slot >= kFirstSlot ? slot : kDiscardSlot;
    // The update will count that slot as a row.
    if (slot < kFirstSlot && Shared::exchange(&part.discards, 1U, true) == 0)
      Shared::add(&work.shards[t].tally->updated_rows, ~Total{0});
  }

  /// Likewise, by threads that share the row's columns.
  TBE_INLINE void start_row(int32_t t, int64_t i, Strided own) const {
    const KeyMiss miss = parts[t].misses[i];
    if (!parts[t].is_head(i) || *miss.slot < kFirstSlot) return;
    const DecayClock& decay = work.shards[t].clock->decay;
    tables[t].start_row(work.shards[t], miss.hash, *miss.slot,
                        use == KeyUse::kUpdate ? decay.before : decay.now, own);
  }

  /// For `KeyUse::kNumbering`, in place of passes 3 to 6.
  TBE_INLINE void number(int32_t t, int64_t i) const {
    *parts[t].misses[i].slot =
        static_cast<uint32_t>(kFirstSlot + tables[t].tally->slots + parts[t].head_of(i));
  }
};

/// Moves the keys of a range from where the table's index has them to where `to` does.
struct KeyMove {
  KeyTable table;
  KeyIndex to;
  HashRange range;
  /// Room for the most keys that the range can have, and their count, which starts at 0.
  KeyEntry* taken = nullptr;
  int64_t most = 0;
  Total* count = nullptr;

  template <class Shared>
  TBE_INLINE void take(int64_t first, int64_t step) const {
    table.index.scan(range, first, step, [&](uint32_t at) {
      taken[Shared::add(count, Total{1})] = table.index.entries[at];
      table.index.remove<Shared>(at);
    });
  }
};

/// Changes the distinct keys of a block that has been through `find`. It skips those without a row.
struct KeyEdit {
  /// A key that is renewed gets the age 0. A load sets the ages and the uses that are not null.
  enum class Kind { kErase, kRenew, kLoad };

  KeyTable table;
  Block block;
  Kind kind = Kind::kErase;
  const int32_t* ages = nullptr;
  const int32_t* uses = nullptr;
  /// Those of the table's shard.
  Marks changed{};

  template <class Shared>
  TBE_INLINE void apply(int64_t i) const {
    const KeyBlock keys(block);
    if (keys.slots[i] == kZeroSlot) return;
    if (kind == Kind::kErase) return table.release<Shared>(keys.entries[i]);
    changed.set(keys.slots[i]);
    uint32_t& used = table.index.entries[keys.entries[i]].used;
    if (kind == Kind::kRenew) used = table.tally->now;
    if (ages != nullptr) used = table.tally->now - ages[i];
    if (uses != nullptr && table.uses != nullptr) table.uses[keys.slots[i]] = uses[i];
  }
};

/// Calls only queue work, on Stream::kCompute unless they name another.
class KeyKernels {
 public:
  virtual ~KeyKernels() = default;

  /// Gives each id of a key table its place.
  virtual void find(const KeyLookup& args, Stream stream) = 0;
  /// Pass 1 of an update, after which the index may grow, and then all others.
  virtual void touch(const KeyUpdate& args) = 0;
  virtual void make_rows(const KeyUpdate& args) = 0;

  virtual void move(const KeyMove& args) = 0;
  /// The range has about so many entries.
  virtual void release_expired(const KeyTable& table, HashRange range, int64_t entries) = 0;
  virtual void edit(const KeyEdit& args) = 0;
};

}  // namespace tbe
