// This rank's shards of key tables, and the stage of a step that turns their keys into slots.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/tables/key_shard.h"
#include "runtime/tables/table_store.h"

namespace tbe {

/// None of its calls is collective.
class KeyStore {
 public:
  /// All three must outlive it.
  KeyStore(Context& context, TableStore& tables, const Config& config, const Plan& plan);

  bool empty() const { return own_.empty(); }
  KeyMap map(size_t table) const;
  /// By shard.
  const std::vector<int>& ranks(size_t table) const { return plan_.tables[table].ranks; }
  /// Null unless this rank has some of the keys of this table.
  KeyShard* shard(size_t table) const { return shards_[table].get(); }

  // The step's calls. All but the first belong inside `TableStore::use_rows`. A `serial` names the
  // batch that the work is of, and is 0 for any other work.

  /// On Stream::kPrepare, for the caches. The slots may be out of date by the time of the lookup.
  void find_ahead(const LookupBatch& work);
  /// `counts` says whether the tallies are to count these lookups.
  void find(const LookupBatch& work, int64_t serial, bool counts);
  /// The same, unless the latest `find` was of this batch and nothing has changed since.
  void find_again(const LookupBatch& work, int64_t serial);
  /// Gives every key a slot that may be written, once the clocks have advanced, and renews the
  /// work's count of rows. It waits for the latest `find`, which says how many keys may be new.
  void make_rows(LookupBatch& work, int64_t serial, KeyUse use, int32_t only_table = -1);

  /// By table: the keys that its shard is to hold.
  using Wanted = std::map<size_t, int64_t>;
  /// Says what to do if the key tables would outgrow the memory budget, and is otherwise empty. A
  /// table that is not named is taken to go on growing as it has, for a few updates.
  std::string lack_of_room(const Wanted& wanted = {}) const;
  /// Throws that as a PlanError.
  void check_room(const Wanted& wanted = {}) const;

  // The rest take this rank's own keys, in host memory, and wait for the device. Keys that are to
  // change must be distinct.

  /// The keys that the shard would hold with these, if it evicted none.
  int64_t count_with(size_t table, std::span<const int64_t> keys);
  /// A key without a row gets `kZeroSlot`.
  std::vector<uint32_t> slots_of(size_t table, std::span<const int64_t> keys);
  /// Makes the rows that are missing. A write counts as a use of each key, and evicts others if it
  /// must. A load sets the ages and the uses that it is given.
  std::vector<uint32_t> slots_for_write(size_t table, std::span<const int64_t> keys);
  std::vector<uint32_t> slots_for_load(size_t table, std::span<const int64_t> keys,
                                       std::span<const int32_t> ages,
                                       std::span<const int32_t> uses);
  void erase(size_t table, std::span<const int64_t> keys);
  /// It readies the table for so many keys.
  void clear(size_t table, int64_t expected);
  /// Removes the keys that have expired first.
  KeyTally exact_tally(size_t table);

 private:
  class Listed;

  void publish();
  KeyUpdate begin_update(const LookupBatch& work, KeyUse use, int32_t only_table);
  void grow(size_t table, KeyUse use);
  /// After a change outside the step.
  KeyTally note_held(size_t table);

  Context& context_;
  Device& device_;
  TableStore& tables_;
  const Config& config_;
  const Plan& plan_;
  /// By table, and then the numbers of the tables that have a shard here.
  std::vector<std::unique_ptr<KeyShard>> shards_;
  std::vector<size_t> own_;
  bool any_cached_ = false;

  std::vector<KeyTable> views_;
  Upload<KeyTable> device_views_{device_};
  const KeyTable* on_device_ = nullptr;

  /// What the latest `find` saw, once `found_` has passed, and the serial of its batch.
  Mirror<Total> miss_counts_;
  Buffer<TableTally> tallies_;
  std::unique_ptr<Event> found_ = device_.make_event();
  int64_t found_serial_ = 0;

  Buffer<KeyMiss> misses_{device_};
  Buffer<TableMisses> parts_;
  /// What was last seen of a shard: its slots, its keys, and how many its last update added.
  struct Size {
    int64_t slots = 0;
    int64_t held = 0;
    int64_t growth = 0;
  };
  std::vector<Size> sizes_;
};

}  // namespace tbe
