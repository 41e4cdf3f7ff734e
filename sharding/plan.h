// Which rank holds which rows, and what that is expected to cost.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/row_map.h"

namespace tbe {

/// Row numbers within a shard are 32 bits wide.
constexpr int64_t kMaxShardRows = int64_t{1} << 32;
/// A GPU sorts the rows of all its shards by one 32-bit key, and keeps one key for padding.
constexpr int64_t kMaxGpuRows = kMaxShardRows - 1;

/// A table kept whole has one shard, and a table split by rows has one on every rank.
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
  RowMap row_map() const { return {shards}; }
  int64_t shard_rows(int shard, int64_t rows) const { return row_map().rows_of(shard, rows); }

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
  /// Sent to other ranks in a step: counts, ids, pooled vectors and their gradients. And of those,
  /// the pooled vectors.
  double sent = 0;
  double served = 0;
  /// What a step does, as the bytes to and from memory that take as long, in either tier.
  double traffic = 0;
  double offload_traffic = 0;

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
    served += other.served;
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
};

/// Seconds.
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
  /// 0 if they are not yet started.
  int ranks_per_host = 0;
  DenseCost dense{};
};

struct Plan {
  Cluster cluster;
  std::vector<TablePlan> tables;
  /// By rank. `buffers` includes the cluster's reserved bytes.
  std::vector<Load> loads;
  StepTime time{};

  /// Of all ranks in a step, without the dense model.
  double exchanged_bytes() const {
    double sum = 0;
    for (const Load& load : loads) sum += load.sent;
    return sum;
  }
};

}  // namespace tbe
