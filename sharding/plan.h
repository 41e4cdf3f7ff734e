// Which rank holds which rows, and what that is expected to cost.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace tbe {

/// Row numbers within a shard are 32 bits wide.
constexpr int64_t kMaxShardRows = int64_t{1} << 32;
/// A GPU sorts the rows of all its shards by one 32-bit key, and keeps one key for padding.
constexpr int64_t kMaxGpuRows = kMaxShardRows - 1;

/// Row r is row `r / shards` of shard `r % shards`. A table kept whole has one shard, and a table
/// split by rows has one on every rank.
struct TablePlan {
  int shards = 1;
  /// The rank of shard 0. The other shards follow it round the ranks.
  int first_rank = 0;

  int rank_of(int shard, int ranks) const { return (first_rank + shard) % ranks; }
  /// The shard that `rank` holds, or -1.
  int shard_on(int rank, int ranks) const {
    const int shard = (rank - first_rank + ranks) % ranks;
    return shard < shards ? shard : -1;
  }
  int64_t shard_rows(int shard, int64_t rows) const { return (rows - shard + shards - 1) / shards; }

  bool operator==(const TablePlan&) const = default;
};

/// Bytes, except where it says otherwise.
struct Load {
  /// These three are of resident tables.
  double weights = 0;
  double state = 0;
  double stamps = 0;
  double cache = 0;
  double buffers = 0;
  /// In the slower tier, and so no part of `memory`.
  double offloaded = 0;
  /// Ids looked up in a step.
  double lookups = 0;
  /// Sent to other ranks in a step: ids, pooled vectors and their gradients.
  double sent = 0;
  /// The time of a step, as the bytes of memory traffic that take as long.
  double work = 0;

  double memory() const { return weights + state + stamps + cache + buffers; }

  Load& operator+=(const Load& other) {
    weights += other.weights;
    state += other.state;
    stamps += other.stamps;
    cache += other.cache;
    buffers += other.buffers;
    offloaded += other.offloaded;
    lookups += other.lookups;
    sent += other.sent;
    work += other.work;
    return *this;
  }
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
};

struct Plan {
  Cluster cluster;
  std::vector<TablePlan> tables;
  /// By rank. `buffers` includes the cluster's reserved bytes.
  std::vector<Load> loads;
};

}  // namespace tbe
