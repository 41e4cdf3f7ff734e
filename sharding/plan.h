// Which rank holds which rows, and what that is expected to cost.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/row_map.h"

namespace tbe {

/// Row numbers within a shard are 32 bits wide.
constexpr int64_t kMaxShardRows = int64_t{1} << 32;
/// A GPU sorts the rows of all its shards by one 32-bit key, and keeps one key for padding.
constexpr int64_t kMaxGpuRows = kMaxShardRows - 1;

struct ShardPlan {
  int index = 0;
  /// Each of these ranks holds a replica.
  std::span<const int> ranks;
  Slice rows;
  Slice columns;
};

/// The shards of a table, or of any other matrix that a checkpoint holds.
struct TablePlan {
  int64_t rows = 0;
  int64_t columns = 0;
  /// The ranks of shard 0, then those of shard 1, and so on.
  std::vector<int> ranks = {0};
  int replicas = 1;

  /// Shard s goes to rank (first_rank + s) mod world.
  static TablePlan by_rows(int64_t rows, int64_t columns, int shards, int first_rank, int world) {
    TablePlan plan{rows, columns, std::vector<int>(shards)};
    for (int s = 0; s < shards; ++s)
      plan.ranks[s] = first_rank + s - (first_rank + s < world ? 0 : world);
    return plan;
  }
  static TablePlan replicated(int64_t rows, int64_t columns, int world) {
    return {rows, columns, by_rows(rows, columns, world, 0, world).ranks, world};
  }

  int shard_count() const { return static_cast<int>(ranks.size()) / replicas; }
  bool is_split() const { return shard_count() > 1; }
  RowMap row_map() const { return {shard_count()}; }
  ShardPlan shard(int index) const {
    return {index,
            std::span(ranks).subspan(int64_t{index} * replicas, replicas),
            row_map().rows_of(index, rows),
            {0, columns}};
  }
  std::optional<ShardPlan> shard_on(int rank) const {
    const auto found = std::ranges::find(ranks, rank);
    if (found == ranks.end()) return std::nullopt;
    return shard(static_cast<int>(found - ranks.begin()) / replicas);
  }
  /// The rank that answers for a shard, which is that of its first replica.
  int owner_of(int index) const { return ranks[int64_t{index} * replicas]; }

  bool operator==(const TablePlan&) const = default;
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
  /// `sent` is all that goes to other ranks in a step: counts, ids, pooled vectors and their
  /// gradients. `served` is the pooled vectors alone.
  double sent = 0;
  double served = 0;
  /// A step's work in each tier, as the memory traffic that would take as long.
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
    for (const Load& load : loads) sum += load.sent;
    return sum;
  }
};

}  // namespace tbe
