// This rank's shards: weights, optimizer state and decay stamps, in either tier, and their caches.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/device/context.h"
#include "runtime/device/upload.h"
#include "runtime/tables/clocks.h"
#include "sharding/plan.h"
#include "tbe/embeddings.h"

namespace tbe {

class TableStore {
 public:
  /// The plan must outlive it. Every page is touched, so a lack of memory shows now.
  TableStore(Context& context, const Config& config, const Plan& plan);

  const TablePlan& plan(size_t table) const { return plans_[table]; }
  /// Of a table that lives elsewhere, this rank has a shard with no rows.
  const Shard& shard(size_t table) const { return shards_[table]; }
  /// A key table's shard starts with none too. Whoever gives it rows then calls `publish`, which
  /// hands the shards to the kernels that are queued later, and renews `no_work`.
  Shard& growing_shard(size_t table) { return shards_[table]; }
  void publish();
  /// The shards, with no blocks yet.
  const LookupBatch& no_work() const { return no_work_; }
  /// The same for work on replicas alone.
  const LookupBatch& no_replica_work() const { return no_replica_work_; }
  Clocks& clocks() { return clocks_; }
  /// Each table has a tally, in device memory.
  TableTally* tallies() const { return tallies_.data(); }

  /// `kernels` queues work on Stream::kCompute that reads or writes rows. It takes turns with the
  /// prefetches, which so overlap only with other work.
  template <class Kernels>
  void use_rows(const Kernels& kernels) {
    if (caches()) prefetched_->wait_on(Stream::kCompute);
    kernels();
    if (caches()) rows_used_->record(Stream::kCompute);
  }

  bool caches() const { return caches_; }
  /// These work on Stream::kPrepare. The first lets work there read what `use_rows` has written.
  void await_row_users() { rows_used_->wait_on(Stream::kPrepare); }
  void prefetch(const LookupBatch& work, const Pins& pins);
  /// These three wait for the device.
  void flush(bool empties);
  /// Brings all rows of a table home, with no decay pending.
  void settle(size_t table);
  CacheCounts cache_counts(size_t table) const;

  /// The rows of a table without keys that have changed since the last call, in order. It gives
  /// none if they are most rows, or are not known. It waits for the device.
  std::optional<std::vector<uint32_t>> take_changed_rows(size_t table);
  /// Says that a caller has the table's memory, and so may change rows unseen from now on.
  void lend(size_t table) { lent_[table] = true; }

 private:
  void add_shard(const Config& config, size_t table);

  Context& context_;
  const std::vector<TablePlan>& plans_;
  Clocks clocks_;
  Buffer<TableTally> tallies_;
  std::vector<bool> lent_;
  /// One allocation in each tier, so that small tables are on huge pages too.
  Buffer<char> arena_{context_.device()};
  Buffer<char> offloaded_;
  std::vector<Shard> shards_;
  Upload<Shard> device_shards_{context_.device()};
  LookupBatch no_work_;
  LookupBatch no_replica_work_;

  bool caches_ = false;
  CacheAlgorithm algorithm_;
  Buffer<CacheMove> moves_{context_.device()};
  std::unique_ptr<Event> prefetched_;
  std::unique_ptr<Event> rows_used_;
};

}  // namespace tbe
