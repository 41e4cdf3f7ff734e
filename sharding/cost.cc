#include "sharding/cost.h"

#include <algorithm>
#include <cmath>

#include "config/hyperparameters.h"
#include "config/schema.h"
#include "config/validate.h"
#include "kernels/buffer.h"
#include "optim/rule_shape.h"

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
  // The cost of finding a key's slot, and of noting its use.
  double key;
};
constexpr Traffic kCpuTraffic = {380, 0.45, 1.75, 480, 850, 400, 250};
constexpr Traffic kGpuTraffic = {128, 0.5, 1, 32, 32, 0, 128};
// A vector that goes to another rank is read and written once more, each way.
constexpr double kSentTraffic = 4;
// The replicas' gradients are cleared, added to, reduced, and read by the update.
constexpr double kReducedTraffic = 8;
constexpr double kWord = 4;
// What a ticket keeps for each id, and for each row of the output, of a sparse feature.
constexpr double kListBytes = 8;
// A GPU's scratch for each id while it splits a batch, and for each row while it links them.
constexpr double kSplitBytes = 40;
constexpr double kLinkBytes = 36;
// An update's scratch for each key that has no row yet, and the room for that key in the index.
constexpr double kMissBytes = 80;
// Memory that grows comes in these units.
constexpr double kGpuPage = 0x1p21;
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

// A key table without a limit counts as a large one.
int64_t rows_to_draw_from(const TableConfig& table) {
  return table.rows > 0 ? table.rows : 1 << 30;
}

// It follows `KeyShard`.
int growing_arrays(const TableConfig& table, const Load& row) {
  const int of_rows = table.placement == Placement::kResident
                          ? 1 + (row.state > 0 ? 1 : 0) + (row.stamps > 0 ? 1 : 0)
                      : table.placement == Placement::kCached ? 3
                                                              : 0;
  return 3 + of_rows + (table.eviction == Eviction::kLfu ? 1 : 0) +
         (table.precision != Precision::kFp32 ? 1 : 0);
}

bool is_by_rows(Option option) {
  return option.sharding == Sharding::kRow || option.sharding == Sharding::kHost;
}

bool may_drop_ids(const Config& config, const TableConfig& table) {
  return table.padding_id || config.runtime.bad_ids == BadIds::kSkip;
}

// The chance that a bag has a piece in a given shard. A bag size that is not whole is a mix of its
// two neighbours.
double piece_chance(double bag_size, int shards) {
  const double whole = std::floor(bag_size);
  return 1 - std::pow(1 - 1.0 / shards, whole) * (1 - (bag_size - whole) / shards);
}

LinkBytes shares_of_peers(const std::vector<int>& hosts) {
  if (hosts.size() < 2) return {1, 0};
  std::vector<double> sizes(hosts.size());
  for (const int host : hosts) ++sizes[host];
  double pairs = 0;
  for (const double size : sizes) pairs += size * (size - 1);
  const double near = pairs / static_cast<double>(hosts.size() * (hosts.size() - 1));
  return {near, 1 - near};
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
          .state = kWord * static_cast<double>(rule_shape(config, table).state_width(table.dim)),
          .stamps = has_stamps(config.optimizer) ? sizeof(double) : 0.0};
}

Costs::Costs(const Config& config, const Cluster& cluster)
    : config_(config),
      cluster_(cluster),
      conditions_(conditions_gradients(config)),
      copies_(cluster.ranks > 1 && config.runtime.exchange_precision != Precision::kFp32 ? 1.5 : 1),
      peers_(shares_of_peers(cluster.hosts)),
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

// What one shard gets from all ranks in a step.
struct Costs::Flow {
  Option option;
  /// The shards that get ids. A table with fewer rows than shards uses only some.
  double shards = 1;
  /// The share of a row's columns that the shard has, and the bytes of its vectors.
  double columns = 1;
  double vector = 0;
  /// The bags of all ranks, and the rows of their outputs.
  double bags = 0;
  double output_rows = 0;
  /// These three are before deduplication. Buffers have room for all.
  double ids = 0;
  double pieces = 0;
  double words = 0;
  double distinct = 0;
  bool sparse = false;
  /// The share that is left after deduplication, of the lanes that it applies to.
  double kept = 1;
  /// What it gets from other ranks, and the bytes of vectors that it sends back to them.
  LinkBytes words_in{};
  LinkBytes served{};
  /// The bytes of partial sums that it passes to gateways, and again of gradients that it gets.
  double relayed = 0;
};

bool Costs::is_local(Option option) const {
  return option.sharding == Sharding::kReplicated || cluster_.ranks == 1;
}

bool Costs::is_sparse(const TableConfig& table, Option option) const {
  return is_by_rows(option) || (deduplicates(config_.runtime, table) && !is_local(option)) ||
         (may_drop_ids(config_, table) && table.pooling == Pooling::kNone);
}

Costs::Flow Costs::flow_of(const TableConfig& table, Option option) const {
  const RuntimeConfig& runtime = config_.runtime;
  const double ranks = cluster_.ranks;
  const bool pooled = table.pooling != Pooling::kNone;
  const bool by_rows = is_by_rows(option);
  const bool local = is_local(option);
  const int64_t rows = rows_to_draw_from(table);
  const int64_t parts = table.has_keys() ? KeyMap::of(table.rows).partitions() : rows;
  const int row_shards = by_rows ? static_cast<int>(std::min<int64_t>(option.ranks, parts)) : 1;
  const double id_words = table.has_keys() ? 2 : 1;
  Flow flow{option};
  flow.shards = by_rows ? row_shards : option.ranks;
  flow.columns = option.sharding == Sharding::kColumn ? 1.0 / option.ranks : 1;
  flow.vector = kWord * static_cast<double>(table.dim) * flow.columns;
  flow.bags = static_cast<double>(runtime.plan_batch_size) * feature_count(table);
  flow.output_rows = flow.bags * (pooled ? 1 : table.bag_size);
  const double all_ids = flow.bags * table.bag_size;
  flow.distinct = expected_distinct(all_ids, rows, table.id_skew) / row_shards;
  flow.ids = all_ids / (local ? ranks : row_shards);

  const bool links = deduplicates(runtime, table) && !local;
  flow.sparse = is_sparse(table, option);
  const double different = table.bag_size > 1 && table.id_skew > 0
                               ? expected_distinct(table.bag_size, rows, table.id_skew)
                               : table.bag_size;
  flow.pieces = !pooled       ? flow.ids
                : flow.sparse ? flow.bags * piece_chance(different, row_shards)
                              : flow.bags / (local ? ranks : 1);
  flow.words = kWord * (id_words * flow.ids + (pooled ? flow.pieces : 0));
  const double own_ids = all_ids / feature_count(table) / ranks;
  if (links && (!pooled || table.bag_size <= 1) && own_ids > 1)
    flow.kept = expected_distinct(own_ids, rows, table.id_skew) / own_ids;
  if (local) return flow;

  const double wire = runtime.exchange_precision == Precision::kFp32 ? 1 : 0.5;
  const double host = option.ranks;
  const LinkBytes others = option.sharding == Sharding::kHost
                               ? LinkBytes{(host - 1) / ranks, 1 - host / ranks}
                               : peers_ * (1 - 1 / ranks);
  flow.words_in = others * (flow.kept * flow.words);
  flow.served = others * (flow.kept * wire * flow.pieces * flow.vector);
  if (option.sharding != Sharding::kHost || !pooled) return flow;

  // Every bag of an outsider is a piece of every shard, and one sum of them crosses the network.
  const double outside = flow.bags * others.far;
  flow.shards = host;
  flow.ids *= row_shards / host;
  flow.words_in.near *= row_shards / host;
  flow.served.near *= row_shards / host;
  flow.pieces = flow.pieces * (1 - others.far) * row_shards / host + outside;
  flow.words = kWord * (id_words * flow.ids + flow.pieces);
  flow.words_in.far = kWord * (id_words * flow.ids * others.far + outside);
  flow.served.far = wire * outside * flow.vector / host;
  flow.relayed = outside * flow.vector * (host - 1) / host;
  flow.kept += (1 - flow.kept) * others.far;
  return flow;
}

Load Costs::owner_load(const TableConfig& table, const Flow& flow) const {
  const Traffic& each = cluster_.on_gpus ? kGpuTraffic : kCpuTraffic;
  const Load row = row_load(config_, table);
  const double weights = row.weights * flow.columns;
  const double rows_moved = flow.distinct * flow.columns * (row.weights + 2 * row.memory());
  const double vectors = flow.pieces * flow.vector;
  Load load{.lookups = flow.kept * flow.ids,
            .sent = flow.served + LinkBytes{2 * flow.relayed, 0},
            .served = flow.served + LinkBytes{flow.relayed, 0}};
  // A vector is written, and its gradient is scanned and then read.
  load.traffic = load.lookups * (each.id + each.use * (weights + flow.vector)) +
                 each.scattered * (rows_moved + 3 * flow.kept * vectors) +
                 kSentTraffic * flow.relayed;
  if (table.placement == Placement::kOffloaded) {
    load.offload_traffic =
        rows_moved + std::max(0.0, flow.ids - flow.distinct) * weights * (cluster_.on_gpus ? 1 : 0);
  } else if (table.placement == Placement::kCached) {
    // A cache is taken to miss the share of the rows that it has no room for.
    load.offload_traffic =
        flow.distinct * 2 * row.memory() * flow.columns * (1 - config_.cache.fraction);
  }
  const bool local = flow.option.sharding == Sharding::kReplicated;
  const double served = local ? 0 : (1 - 1.0 / cluster_.ranks) * vectors + 2 * flow.relayed;
  const double gpu_sums =
      cluster_.on_gpus ? flow.ids * window_bytes_ + flow.pieces * kPieceBytes : 0;
  // Without pooling, a ticket also holds a count for each id.
  const double words = flow.words * ((local ? 0 : 1) + (table.pooling == Pooling::kNone ? 1 : 0));
  load.buffers = kBufferHeadroom * (flow.ids * (kSortBytes + id_bytes_) + gpu_sums +
                                    kTickets * words + copies_ * served);
  if (table.has_keys()) {
    load.traffic += load.lookups * each.key;
    load.buffers += kBufferHeadroom * flow.ids * (kTickets * 2 * kWord + kMissBytes);
    // An update makes room for a row for each miss, since each may be a new key.
    (table.placement == Placement::kResident ? load.buffers : load.offloaded) +=
        std::min(flow.ids, static_cast<double>(rows_to_draw_from(table))) * row.memory();
    if (cluster_.on_gpus) load.buffers += kGpuPage * growing_arrays(table, row);
  }
  // While the copies grow, the old buffer and the new one both exist.
  if (config_.runtime.plan_accumulation) load.buffers += (1 + kBufferHeadroom) * served;
  add_second_stage(table, flow, load);
  return load;
}

std::pair<int, int> Costs::shared_sums(const TableConfig& table) const {
  if (table.frozen) return {0, 0};
  const int sums = rule_shape(config_, table).sums;
  const int squares = optimizer_of(config_.optimizer, table).max_norm > 0 ? 1 : 0;
  return {sums + squares, std::min(sums, 1) + squares};
}

void Costs::add_second_stage(const TableConfig& table, const Flow& flow, Load& owner) const {
  const auto rows = static_cast<double>(table.rows);
  if (flow.option.sharding == Sharding::kReplicated) {
    const double bytes = rows * (flow.vector + kWord);
    owner.reduced = table.frozen ? 0 : 2 * bytes * (1 - 1.0 / cluster_.ranks);
    owner.traffic += kReducedTraffic * bytes;
    // A host's all-reduce needs as much again.
    owner.buffers += bytes * (cluster_.on_gpus ? 1 : 2);
  }
  const auto [numbers, passes] = shared_sums(table);
  if (flow.option.sharding != Sharding::kColumn || numbers == 0) return;
  const double slots = std::min(rows, flow.kept * flow.ids);
  const double share = slots * numbers * kWord;
  const Traffic& each = cluster_.on_gpus ? kGpuTraffic : kCpuTraffic;
  owner.sent = owner.sent + peers_ * (share * (flow.shards - 1));
  owner.traffic += each.scattered * flow.distinct *
                       (2 * flow.vector +
                        passes * (flow.vector + row_load(config_, table).memory() * flow.columns)) +
                   kSentTraffic * share * flow.shards;
  owner.buffers += kBufferHeadroom * (slots * (flow.vector + 2 * kWord) + share * flow.shards);
}

Load Costs::source_load(const TableConfig& table, const Flow& flow) const {
  const Traffic& each = cluster_.on_gpus ? kGpuTraffic : kCpuTraffic;
  const double ranks = cluster_.ranks;
  const double share = flow.shards / ranks;
  const bool local = is_local(flow.option);
  const double own_ids = flow.bags * table.bag_size / ranks;
  const double own_rows = flow.output_rows / ranks;
  const double gradient = own_rows * kWord * static_cast<double>(table.dim);
  const double pieces = share * (flow.pieces - flow.relayed / flow.vector);
  const double vectors = local && !flow.sparse ? 0 : pieces * flow.vector;
  const bool links = deduplicates(config_.runtime, table) && !local;

  Load load;
  // Each lane has its counts and a last offset, however few its ids.
  const double lanes =
      local ? 0 : feature_count(table) * flow.option.ranks * (sizeof(Count) + kWord);
  load.sent = (flow.words_in + flow.served) * share + peers_ * (lanes * (1 - 1 / ranks));
  load.traffic = kSentTraffic * copies_ * vectors + (local ? 0 : each.piece * flow.kept * pieces) +
                 (flow.sparse ? each.split * own_ids : 0) + (links ? each.link * own_rows : 0);

  load.buffers = kBufferHeadroom * ((conditions_ ? gradient : 0) + copies_ * vectors +
                                    kTickets * (share * flow.words + kWord * own_rows));
  if (config_.runtime.plan_accumulation)
    load.buffers += (1 + kBufferHeadroom) * (gradient + vectors);
  return load;
}

TableCost Costs::of_table(const TableConfig& table, Option option) const {
  const Flow flow = flow_of(table, option);
  return {source_load(table, flow), owner_load(table, flow)};
}

// It follows `Routing::make_room`.
double Costs::shared_buffers(const std::vector<Option>& options) const {
  double bags = 0;
  double ids = 0;
  double sent_ids = 0;
  int most_slices = 1;
  bool unpooled = false;
  bool sparse = false;
  bool drops = false;
  for (size_t t = 0; t < options.size(); ++t) {
    const TableConfig& table = config_.tables[t];
    const int slices = options[t].sharding == Sharding::kColumn ? options[t].ranks : 1;
    const double own_bags = static_cast<double>(config_.runtime.plan_batch_size) *
                            feature_count(table) / cluster_.ranks;
    bags += own_bags;
    ids += own_bags * table.bag_size;
    sent_ids += own_bags * table.bag_size * (slices + (table.has_keys() ? 1 : 0));
    most_slices = std::max(most_slices, slices);
    unpooled = unpooled || table.pooling == Pooling::kNone;
    sparse = sparse || is_sparse(table, options[t]);
    drops = drops || may_drop_ids(config_, table);
  }
  const double entries = bags + (unpooled ? ids : 0);
  double bytes =
      kTickets * kWord * (ids * (most_slices + (any_keys(config_.tables) ? 1 : 0)) - sent_ids);
  if (sparse) bytes += kTickets * kListBytes * (ids + entries);
  if (sparse && config_.runtime.deduplicate_ids)
    bytes += entries * (kTickets * 2 * kWord + kLinkBytes);
  if (cluster_.on_gpus && (sparse || drops)) bytes += kSplitBytes * ids;
  return kBufferHeadroom * bytes;
}

int Costs::further_exchanges(const std::vector<TablePlan>& tables) const {
  int reductions = 0;
  int relays = 0;
  int passes = 0;
  for (size_t t = 0; t < tables.size(); ++t) {
    const TablePlan& table = tables[t];
    if (table.is_replicated()) reductions = cluster_.on_gpus ? 1 : 2;
    if (table.sharding == Sharding::kHost && table.shard_count() < cluster_.ranks) relays = 2;
    if (table.is_sliced()) passes = std::max(passes, shared_sums(config_.tables[t]).second);
  }
  return reductions + relays + passes;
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
          .sent = peers_ * ((cluster_.ranks - 1.0) *
                            (sizeof(Count) + (config_.runtime.check_gradients ? kWord : 0)))};
}

}  // namespace tbe
