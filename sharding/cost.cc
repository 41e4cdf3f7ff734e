#include "sharding/cost.h"

#include <algorithm>
#include <cmath>

#include "config/hyperparameters.h"
#include "config/schema.h"
#include "kernels/buffer.h"
#include "tbe/functional.h"

namespace tbe {
namespace {

// Buffers are counted for a batch that a GPU may still work on, one in its step, and the next.
constexpr double kTickets = 3;
// The time of each part of a step, as the bytes of a copy that takes as long. The figures are
// fitted to the shapes of `tbe-worker bench` on Xeons and on an H200.
struct Traffic {
  // The cost of routing and sorting an id.
  double id;
  // The cost of each byte of a row or a gradient at each use, even if a hardware cache has it.
  double use;
  // The cost of each byte of a distinct row, and of a bag's vector.
  double scattered;
  // The cost of finding an id's shard, if the table is split.
  double split;
  // The cost of finding a bag's duplicate and adding their gradients, if ids are deduplicated.
  double link;
  // The fixed cost of exchanging a piece, however narrow its vector.
  double piece;
};
constexpr Traffic kCpuTraffic = {380, 0.45, 1.75, 480, 850, 400};
constexpr Traffic kGpuTraffic = {128, 0.5, 1, 32, 32, 0};
// A vector that goes to another rank is read and written once more, each way.
constexpr double kSentTraffic = 4;
constexpr double kWord = 4;
// Backward's scratch for an id and for a piece.
constexpr double kSortBytes = 16;
constexpr double kPieceBytes = 16;
// A CPU thread's room for open rows, and for packed gradients; see kernels/cpu/backward.cc.
constexpr double kOpenVectors = 8;
constexpr double kMostPackedBytes = 0x1p20;
// A GPU sums hot rows in windows of 32, 32^2 and 32^3 uses, which makes one sum for this many.
constexpr double kUsesPerWindow = 31;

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

// Rows whose chances are within a few percent of each other count as one group.
double expected_distinct(double ids, int64_t rows, double skew) {
  const auto for_groups = [&](const auto& add) {
    for (int64_t first = 1, size = 1; first <= rows; first += size) {
      size = std::min(skew > 0 ? 1 + first / 8 : rows, rows - first + 1);
      const auto count = static_cast<double>(size);
      add(count, std::pow(static_cast<double>(first) + (count - 1) / 2, -skew));
    }
  };
  double total = 0;
  for_groups([&](double count, double weight) { total += count * weight; });
  double distinct = 0;
  for_groups([&](double count, double weight) {
    distinct -= count * std::expm1(ids * std::log1p(-std::min(weight / total, 1 - 1e-15)));
  });
  return std::min(ids, distinct);
}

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
                    kUsesPerWindow),
      id_bytes_(any_placed(config.tables, Placement::kCached) ? sizeof(CacheMove) : 0) {
  const bool plain = std::ranges::all_of(config.tables, [](const TableConfig& table) {
    return table.precision == Precision::kFp32 && table.placement != Placement::kCached;
  });
  // CUB's scratch, or the CPU's list of the rows to pool.
  id_bytes_ += cluster.on_gpus ? kWord : !plain ? kPieceBytes : 0;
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
  const double different = table.bag_size > 1 && table.id_skew > 0
                               ? expected_distinct(table.bag_size, table.rows, table.id_skew)
                               : table.bag_size;
  const double pieces = unpooled ? ids : bags * piece_chance(different, used);
  const double words = kWord * (ids + (unpooled ? bags * piece_chance(different, used) : pieces));
  const double remote = 1 - 1.0 / ranks;

  const bool halves = ranks > 1 && config_.runtime.exchange_precision != Precision::kFp32;
  const double wire = halves ? 0.5 : 1;
  // A 16-bit exchange needs a second buffer of half the size.
  const double copies = halves ? 1.5 : 1;
  const double served = remote * pieces * vector;
  // The share of the ids and pieces that travels. Buffers have room for all.
  const bool links = config_.runtime.deduplicate_ids && shards > 1;
  const double own_ids =
      static_cast<double>(config_.runtime.plan_batch_size) * table.bag_size / ranks;
  const double kept = links && table.bag_size <= 1 && own_ids > 1
                          ? expected_distinct(own_ids, table.rows, table.id_skew) / own_ids
                          : 1;

  cost.owner.lookups = kept * ids;
  cost.owner.sent = cost.owner.served = kept * wire * served;
  const double distinct = expected_distinct(ids * used, table.rows, table.id_skew) / used;
  const double rows_moved = distinct * (row.weights + 2 * row.memory());
  const Traffic& each = cluster_.on_gpus ? kGpuTraffic : kCpuTraffic;
  // A vector is written, and its gradient is scanned and then read.
  cost.owner.traffic = kept * ids * (each.id + each.use * (row.weights + vector)) +
                       each.scattered * (rows_moved + 3 * kept * pieces * vector);
  if (table.placement == Placement::kOffloaded) {
    cost.owner.offload_traffic =
        rows_moved + (ids - distinct) * row.weights * (cluster_.on_gpus ? 1 : 0);
  } else if (table.placement == Placement::kCached) {
    // A cache is taken to miss the share of the rows that it has no room for.
    cost.owner.offload_traffic = distinct * 2 * row.memory() * (1 - config_.cache.fraction);
  }
  const double gpu_sums = cluster_.on_gpus ? ids * window_bytes_ + pieces * kPieceBytes : 0;
  cost.owner.buffers = kBufferHeadroom * (ids * (kSortBytes + id_bytes_) + gpu_sums +
                                          kTickets * words + copies * served);

  const double share = static_cast<double>(used) / ranks;
  const double piece_map = kWord * bags / ranks * (shards + 1);
  const bool indirect = ranks > 1 || (unpooled && config_.runtime.bad_ids == BadIds::kSkip);
  const double vectors = indirect ? share * pieces * vector : 0;
  // Each lane has its counts and a last offset, however few its ids.
  const double lanes = feature_count(table) * shards * (sizeof(Count) + kWord);
  cost.source.sent = remote * (kept * share * (words + wire * pieces * vector) + lanes);
  cost.source.traffic = ranks > 1 ? kSentTraffic * (copies * vectors + piece_map) : 0;
  if (ranks > 1) cost.source.traffic += each.piece * kept * share * pieces;
  if (shards > 1) cost.source.traffic += each.split * share * ids;
  if (links) cost.source.traffic += each.link * bags / ranks;
  const double gpu_cells = cluster_.on_gpus ? 2 * piece_map : 0;
  const double gradient = bags * (unpooled ? table.bag_size : 1) / ranks * vector;
  const double conditioned = conditions_ ? gradient : 0;
  // Without pooling, a ticket also holds the place of each id and a count for each.
  const double places = unpooled ? 2 * kTickets * share * words : 0;
  cost.source.buffers =
      kBufferHeadroom * (conditioned + places + gpu_cells + kTickets * (share * words + piece_map) +
                         copies * vectors);
  if (config_.runtime.deduplicate_ids) {
    cost.source.buffers += kBufferHeadroom * bags / ranks *
                           (kTickets * 2 * kWord + (cluster_.on_gpus ? kSortBytes + kWord : 0));
  }
  if (config_.runtime.plan_accumulation) {
    // While the copies grow, the old buffer and the new one both exist.
    cost.source.buffers += (1 + kBufferHeadroom) * (gradient + vectors);
    cost.owner.buffers += (1 + kBufferHeadroom) * served;
  }
  return cost;
}

Load Costs::base() const {
  // Each thread lists the gradients of one shard's pieces, and has room for a few rows and
  // for a packed copy of those gradients.
  double per_thread = 0;
  double lanes = 0;
  for (const TableConfig& table : config_.tables) {
    const double bags = static_cast<double>(config_.runtime.plan_batch_size) * feature_count(table);
    const double vector = kWord * static_cast<double>(table.dim);
    per_thread = std::max(
        per_thread, bags * (table.pooling == Pooling::kNone ? table.bag_size : 1) * kPieceBytes +
                        kOpenVectors * vector +
                        (cluster_.on_gpus ? 0 : std::min(2 * bags * vector, kMostPackedBytes)));
    lanes += feature_count(table) * cluster_.ranks;
  }
  // This covers the counts, cursors and blocks of each lane, and partly used pages.
  const double bookkeeping = lanes * 512 + 0x1p20;
  const double graph =
      static_cast<double>(config_.runtime.graph_ids) * (kSortBytes + kWord + window_bytes_);
  return {.buffers = cluster_.reserved + kBufferHeadroom * (per_thread * cluster_.threads + graph) +
                     bookkeeping,
          // Each peer is sent a verdict and a flag.
          .sent = (cluster_.ranks - 1.0) *
                  (sizeof(Count) + (config_.runtime.check_gradients ? kWord : 0))};
}

}  // namespace tbe
