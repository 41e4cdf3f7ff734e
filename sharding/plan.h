// Which rank holds which rows and columns, and what that is expected to cost.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/row_map.h"
#include "tbe/config.h"

namespace tbe {

/// Row numbers within a shard are 32 bits wide.
constexpr int64_t kMaxShardRows = int64_t{1} << 32;
/// A GPU sorts the rows of all its shards by one 32-bit key, and keeps one key for padding.
constexpr int64_t kMaxGpuRows = kMaxShardRows - 1;

struct ShardPlan {
  int index = 0;
  Slice rows;
  /// Its part of each band of columns.
  Slice columns;
};

/// Columns that lie side by side in two rows, and where they start in each.
struct ColumnRun {
  int64_t from = 0;
  int64_t to = 0;
  int64_t count = 0;
};

/// The shards of a table, or of any other matrix that a checkpoint holds.
struct TablePlan {
  /// For a key table, the keys that the plan has set memory aside for. At 0 the table takes what
  /// the budget leaves.
  int64_t rows = 0;
  int64_t columns = 0;
  /// Shard s is on rank `ranks[s]`. A replicated table has one shard, which all of them hold.
  std::vector<int> ranks = {0};
  /// It is never `kAuto`.
  Sharding sharding = Sharding::kTable;
  /// The columns are so many equal *bands*, each of which is sliced alike, and then some *shared*
  /// ones that every slice holds. The optimizer's state for each element is a band.
  int bands = 1;
  int shared = 0;

  /// Shard s goes to rank (first_rank + s) mod world. A single shard is the whole table.
  static TablePlan in_turn(int64_t rows, int64_t columns, Sharding sharding, int shards,
                           int first_rank, int world);
  static TablePlan replicated(int64_t rows, int64_t columns, int world) {
    return in_turn(rows, columns, Sharding::kReplicated, world, 0, world);
  }
  /// The plan of an array that has these bands and shared columns for each row of this table.
  TablePlan of_part(int its_bands, int its_shared) const;
  /// The same matrix, all in one shard.
  TablePlan whole() const { return {rows, columns, {0}, Sharding::kTable, bands, shared}; }
  /// Whether the shards can lie on these ranks, of so many. It is for plans that were stored.
  bool is_possible(int world) const;

  bool is_replicated() const { return sharding == Sharding::kReplicated; }
  bool is_sliced() const { return sharding == Sharding::kColumn; }
  int shard_count() const { return is_replicated() ? 1 : static_cast<int>(ranks.size()); }
  RowMap row_map() const { return {is_sliced() ? 1 : shard_count()}; }
  ColumnMap column_map() const {
    return {static_cast<int32_t>((columns - shared) / std::max(1, bands)),
            is_sliced() ? shard_count() : 1};
  }
  ShardPlan shard(int index) const;
  std::optional<ShardPlan> shard_on(int rank) const;
  /// The rank that answers for a shard. Of replicas, that is the first.
  int owner_of(int index) const { return ranks[index]; }
  /// The shards that hold some of a row.
  Slice shards_of(int64_t row) const { return {row_map().locate(row).shard, column_map().slices}; }
  /// How many of a shard's rows come before this row of the table.
  int64_t rows_before(int index, int64_t row) const {
    return row_map().rows_of(is_sliced() ? 0 : index, row).count;
  }
  /// The columns in a row of a shard.
  int64_t width_of(int index) const { return bands * shard(index).columns.count + shared; }
  /// Where the columns of a shard go in a shard of another plan for the same matrix.
  std::vector<ColumnRun> columns_into(int index, const TablePlan& other, int other_index) const;

  bool operator==(const TablePlan&) const = default;
};

/// Bytes to the ranks of the same host, and to those of others.
struct LinkBytes {
  double near = 0;
  double far = 0;

  double total() const { return near + far; }
  LinkBytes operator+(const LinkBytes& other) const { return {near + other.near, far + other.far}; }
  LinkBytes operator*(double factor) const { return {near * factor, far * factor}; }
};

/// What a rank holds and does. The unit is bytes, except for `lookups`.
struct Load {
  /// These three count resident tables only.
  double weights = 0;
  double state = 0;
  double stamps = 0;
  double cache = 0;
  double buffers = 0;
  /// These bytes are in the slower tier, so `memory` leaves them out.
  double offloaded = 0;
  /// Ids looked up in a step.
  double lookups = 0;
  /// `sent` is what goes to single ranks in a step: counts, ids, pooled vectors, their gradients
  /// and the sums of slices. `served` is the pooled vectors alone.
  LinkBytes sent{};
  LinkBytes served{};
  /// What it sends in the all-reduce of the replicas' gradients.
  double reduced = 0;
  /// A step's work in each tier, as the memory traffic that would take as long.
  double traffic = 0;
  double offload_traffic = 0;

  double all_sent() const { return sent.total() + reduced; }
  double memory() const { return weights + state + stamps + cache + buffers; }

  Load& operator+=(const Load& other) {
    weights += other.weights;
    state += other.state;
    stamps += other.stamps;
    cache += other.cache;
    buffers += other.buffers;
    offloaded += other.offloaded;
    lookups += other.lookups;
    sent = sent + other.sent;
    served = served + other.served;
    reduced += other.reduced;
    traffic += other.traffic;
    offload_traffic += other.offload_traffic;
    return *this;
  }
};

/// What a trainer's dense model adds to each rank's step.
struct DenseCost {
  double flops = 0;
  double traffic = 0;
  double sent = 0;
  int exchanges = 0;
  /// The time that tensor cores take for those operations, as a share of that in float32.
  double on_tensor_cores = 1;
};

/// The predicted seconds of each part of a step.
struct StepTime {
  double memory = 0;
  double slower_tier = 0;
  double exchange = 0;
  double latency = 0;
  double dense_model = 0;
  double dense_exchange = 0;

  double of_tables() const { return memory + slower_tier + exchange; }
  double total() const { return of_tables() + latency + dense_model + dense_exchange; }
};

/// The ranks to plan for.
struct Cluster {
  int ranks = 1;
  int threads = 1;
  /// Bytes that each rank may use, and what the trainer takes of them for itself.
  double budget = 0;
  double reserved = 0;
  bool on_gpus = false;
  /// Bytes that each rank may use of the slower tier.
  double offload_budget = INFINITY;
  /// Each rank's host, named by the lowest rank there. It is empty until the ranks have started.
  std::vector<int> hosts{};
  DenseCost dense{};
  /// False if the ranks differ in their instruction sets, and so in the rounding of an update.
  bool rounds_alike = true;
};

struct Plan {
  Cluster cluster;
  std::vector<TablePlan> tables;
  /// Each rank's load. `buffers` includes the cluster's reserved bytes.
  std::vector<Load> loads;
  StepTime time{};

  /// The bytes that all ranks send in a step, without the dense model's.
  double exchanged_bytes() const {
    double sum = 0;
    for (const Load& load : loads) sum += load.all_sent();
    return sum;
  }
};

}  // namespace tbe
