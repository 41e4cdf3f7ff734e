#include "sharding/cost.h"

#include <algorithm>
#include <cmath>

#include "config/hyperparameters.h"
#include "config/schema.h"
#include "config/validate.h"
#include "kernels/buffer.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

// Buffers are counted for one batch in its step and another that is being prepared.
constexpr double kTickets = 2;
// Routing and sorting an id takes about as long as moving this many bytes.
constexpr double kIdWork = 128;
// A byte that goes to another rank is packed, sent and unpacked.
constexpr double kSentWork = 3;
// A GPU's memory is about this much faster than its link to the host.
constexpr double kGpuOffloadWork = 50;
constexpr double kWord = 4;
// Backward's scratch for an id and for a piece.
constexpr double kSortBytes = 16;
constexpr double kPieceBytes = 16;

double feature_count(const TableConfig& table) {
  return static_cast<double>(std::max<size_t>(1, table.features.size()));
}

// The chance that a bag has a piece in a given shard. A bag size that is not whole is a mix of its
// two neighbours.
double piece_chance(double bag_size, int shards) {
  if (shards == 1) return 1;
  const double whole = std::floor(bag_size);
  return 1 - std::pow(1 - 1.0 / shards, whole) * (1 - (bag_size - whole) / shards);
}

}  // namespace

Load row_load(const Config& config, const TableConfig& table) {
  return {.weights = static_cast<double>(weight_bytes(table.precision, table.dim)),
          .state = kWord * static_cast<double>(state_width(config.optimizer.type, table.dim)),
          .stamps = has_stamps(config.optimizer) ? sizeof(double) : 0.0};
}

Costs::Costs(const Config& config, const Cluster& cluster)
    : config_(config),
      cluster_(cluster),
      conditions_(conditions_gradients(config)),
      window_bytes_(kWord *
                    static_cast<double>(
                        std::ranges::max_element(config.tables, {}, &TableConfig::dim)->dim + 3) /
                    31),
      id_bytes_(any_placed(config.tables, Placement::kCached) ? sizeof(CacheMove) : 0) {
  const bool plain = std::ranges::all_of(config.tables, [](const TableConfig& table) {
    return table.precision == Precision::kFp32 && table.placement != Placement::kCached;
  });
  // CUB's scratch, or the CPU's list of the rows to pool.
  id_bytes_ += cluster.on_gpus ? kWord : !plain || has_stamps(config.optimizer) ? kPieceBytes : 0;
}

TableCost Costs::of_table(const TableConfig& table, int shards) const {
  const int ranks = cluster_.ranks;
  const bool unpooled = table.pooling == Pooling::kNone;
  TableCost cost;
  const Load row = row_load(config_, table);
  const double vector = kWord * static_cast<double>(table.dim);

  // What one shard gets from all ranks in a step. A table with fewer rows than shards uses only
  // some.
  const int used = static_cast<int>(std::min<int64_t>(shards, table.rows));
  const double bags = static_cast<double>(config_.runtime.plan_batch_size) * feature_count(table);
  const double ids = bags * table.bag_size / used;
  const double pieces = unpooled ? ids : bags * piece_chance(table.bag_size, used);
  const double words = kWord * (ids + pieces);
  const double remote = 1 - 1.0 / ranks;

  cost.owner.lookups = ids;
  cost.owner.sent = remote * pieces * vector;
  const double distinct = std::min(ids, std::ceil(static_cast<double>(table.rows) / shards));
  cost.owner.work = ids * (row.weights + vector + kIdWork) + distinct * 2 * row.memory() +
                    2 * pieces * vector + kSentWork * 2 * cost.owner.sent;
  if (table.placement != Placement::kResident) {
    // A cache is taken to miss the share of the rows that it has no room for.
    const bool cached = table.placement == Placement::kCached;
    const double slow = distinct * 2 * row.memory() * (cached ? 1 - config_.cache.fraction : 1) +
                        (cached ? 0 : ids * row.weights);
    cost.owner.work += slow * (cluster_.on_gpus ? kGpuOffloadWork : 1);
  }
  const double gpu_sums = cluster_.on_gpus ? ids * window_bytes_ + pieces * kPieceBytes : 0;
  cost.owner.buffers = kBufferHeadroom * (ids * (kSortBytes + id_bytes_) + gpu_sums +
                                          kTickets * words + cost.owner.sent);

  const double share = static_cast<double>(used) / ranks;
  const double piece_map = kWord * bags / ranks * (shards + 1);
  const bool indirect = ranks > 1 || (unpooled && config_.runtime.bad_ids == BadIds::kSkip);
  const double vectors = indirect ? share * pieces * vector : 0;
  cost.source.sent = remote * share * (words + pieces * vector);
  cost.source.work = kSentWork * 2 * cost.source.sent;
  const double gpu_cells = cluster_.on_gpus ? 2 * piece_map : 0;
  const double gradient = bags * (unpooled ? table.bag_size : 1) / ranks * vector;
  const double conditioned = conditions_ ? gradient : 0;
  // Without pooling, a ticket also holds the place of each id and a count for each.
  const double places = unpooled ? 2 * kTickets * share * words : 0;
  cost.source.buffers = kBufferHeadroom * (conditioned + places + gpu_cells +
                                           kTickets * (share * words + piece_map) + vectors);
  if (config_.runtime.plan_accumulation) {
    // While the copies grow, the old buffer and the new one both exist.
    cost.source.buffers += (1 + kBufferHeadroom) * (gradient + vectors);
    cost.owner.buffers += (1 + kBufferHeadroom) * cost.owner.sent;
  }
  return cost;
}

Load Costs::base() const {
  // Each thread lists the gradients of one shard's pieces, and has room for a few rows.
  double per_thread = 0;
  double lanes = 0;
  for (const TableConfig& table : config_.tables) {
    const double bags = static_cast<double>(config_.runtime.plan_batch_size) * feature_count(table);
    const double vector = kWord * static_cast<double>(table.dim);
    per_thread = std::max(
        per_thread,
        bags * (table.pooling == Pooling::kNone ? table.bag_size : 1) * kPieceBytes + 8 * vector);
    lanes += feature_count(table) * cluster_.ranks;
  }
  // Counts, cursors and blocks for each lane, and partly used pages.
  const double bookkeeping = lanes * 512 + 0x1p20;
  const double graph =
      static_cast<double>(config_.runtime.graph_ids) * (kSortBytes + kWord + window_bytes_);
  return {.buffers = cluster_.reserved + kBufferHeadroom * (per_thread * cluster_.threads + graph) +
                     bookkeeping};
}

}  // namespace tbe
