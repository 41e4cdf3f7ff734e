#include "sharding/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "config/text.h"
#include "sharding/cost.h"
#include "sharding/refusal.h"
#include "sharding/storage.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// Below this much a rank, an uneven share of memory is not worth any work.
constexpr double kSmallMemory = 256.0 * (1 << 20);
// Splitting more tables must promise this much, since the estimates are rough.
constexpr double kRequiredGain = 0.97;

double largest(const std::vector<Load>& loads, double (*measure)(const Load&)) {
  return measure(*std::ranges::max_element(loads, {}, measure));
}
double memory_of(const Load& load) { return load.memory(); }
double offloaded_of(const Load& load) { return load.offloaded; }
double work_of(const Load& load) { return load.work; }

class Planner {
 public:
  Planner(const Config& config, const Cluster& cluster)
      : config_(config), cluster_(cluster), costs_(config, cluster) {
    for (const TableConfig& table : config.tables) {
      whole_.push_back(costs_.of_table(table, 1));
      split_.push_back(costs_.of_table(table, cluster.ranks));
      alone_.push_back(shard_load(alone_.size(), {}, 0));
      mean_work_ += alone_.back().work / cluster.ranks;
      mean_memory_ += alone_.back().memory() / cluster.ranks;
      mean_offloaded_ += alone_.back().offloaded / cluster.ranks;
    }
    mean_memory_ = std::max(mean_memory_, kSmallMemory);
    mean_offloaded_ = std::max(mean_offloaded_, kSmallMemory);
  }

  // Splits ever more of the tables that are free to choose, heaviest first. Each time the others
  // go to the rank with the least load or, if that does not fit, with the least memory. If no
  // plan fits, it gives the nearest.
  Plan best() const {
    std::vector<bool> split;
    split.reserve(config_.tables.size());
    std::vector<size_t> free;
    for (const size_t t : heaviest_first(false)) {
      if (config_.tables[t].sharding == Sharding::kAuto) free.push_back(t);
    }
    for (const TableConfig& table : config_.tables) {
      split.push_back(table.sharding == Sharding::kRow ||
                      (table.sharding == Sharding::kAuto && table.rows > kMaxShardRows));
    }
    std::optional<Plan> best;
    std::optional<Plan> tightest;
    for (size_t count = 0;; count = std::min(free.size(), count + 1 + count / 2)) {
      for (size_t i = 0; i < count; ++i) split[free[i]] = true;
      Plan plan = place(split, false);
      if (!fits(plan)) plan = place(split, true);
      if (fits(plan)) {
        if (!best || score(plan) < kRequiredGain * score(*best)) best = std::move(plan);
      } else if (!tightest || excess(plan) < excess(*tightest)) {
        tightest = std::move(plan);
      }
      if (count == free.size()) break;
    }
    return best ? *best : tightest.value();
  }

  Plan with_loads(const std::vector<TablePlan>& tables) const {
    Plan plan{cluster_, tables, std::vector<Load>(cluster_.ranks, costs_.base())};
    for (size_t t = 0; t < tables.size(); ++t) {
      for (Load& load : plan.loads) load += (tables[t].shards > 1 ? split_[t] : whole_[t]).source;
      for (int shard = 0; shard < tables[t].shards; ++shard)
        plan.loads[tables[t].rank_of(shard, cluster_.ranks)] += shard_load(t, tables[t], shard);
    }
    return plan;
  }

  bool fits(const Plan& plan) const { return excess(plan) == 0; }

 private:
  double weight(const Load& load, bool memory_only) const {
    return load.memory() / mean_memory_ + load.offloaded / mean_offloaded_ +
           (memory_only ? 0 : 2 * load.work / mean_work_);
  }

  // The slowest rank sets the pace, and the fullest one the size of the machines.
  double score(const Plan& plan) const {
    return weight({.weights = largest(plan.loads, memory_of),
                   .offloaded = largest(plan.loads, offloaded_of),
                   .work = largest(plan.loads, work_of)},
                  false);
  }

  double excess(const Plan& plan) const {
    return std::max(0.0, largest(plan.loads, memory_of) - cluster_.budget) +
           std::max(0.0, largest(plan.loads, offloaded_of) - cluster_.offload_budget);
  }

  std::vector<size_t> heaviest_first(bool memory_only) const {
    std::vector<size_t> order(alone_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t t) { return weight(alone_[t], memory_only); });
    return order;
  }

  Load shard_load(size_t t, const TablePlan& table, int shard) const {
    const int64_t rows = table.shard_rows(shard, config_.tables[t].rows);
    Load load = Storage(config_, config_.tables[t], rows).load;
    return rows == 0 ? load : load += (table.shards > 1 ? split_[t] : whole_[t]).owner;
  }

  Plan place(const std::vector<bool>& split, bool memory_only) const {
    const int ranks = cluster_.ranks;
    Load common = costs_.base();
    for (size_t t = 0; t < split.size(); ++t) common += (split[t] ? split_[t] : whole_[t]).source;
    Plan plan{cluster_, std::vector<TablePlan>(split.size()), std::vector<Load>(ranks, common)};

    // Row 0 is often a table's most used, so each table starts on another rank.
    int first_rank = 0;
    for (size_t t = 0; t < split.size(); ++t) {
      if (!split[t]) continue;
      const TablePlan table =
          plan.tables[t] = {.shards = ranks, .first_rank = first_rank++ % ranks};
      for (int shard = 0; shard < ranks; ++shard) {
        plan.loads[table.rank_of(shard, ranks)] += shard_load(t, table, shard);
      }
    }
    for (const size_t t : heaviest_first(memory_only)) {
      if (split[t]) continue;
      const auto lightest = std::ranges::min_element(plan.loads, {}, [&](const Load& load) {
        const bool overflows = load.memory() + alone_[t].memory() > cluster_.budget ||
                               load.offloaded + alone_[t].offloaded > cluster_.offload_budget;
        return std::pair(overflows, weight(load, memory_only));
      });
      plan.tables[t].first_rank = static_cast<int>(lightest - plan.loads.begin());
      *lightest += alone_[t];
    }
    return plan;
  }

  const Config& config_;
  Cluster cluster_;
  Costs costs_;
  // By table: its costs if kept whole and if split, and its owner's load if whole.
  std::vector<TableCost> whole_;
  std::vector<TableCost> split_;
  std::vector<Load> alone_;
  double mean_work_ = 0;
  double mean_memory_ = 0;
  double mean_offloaded_ = 0;
};

void check_row_limit(const TableConfig& table, int ranks) {
  const int64_t shards = table.sharding == Sharding::kTable ? 1 : ranks;
  if (table.rows <= kMaxShardRows * shards) return;
  throw PlanError(fmt::format(
      "table {} does not fit: it has {} rows, and a rank holds at most {} of one table. Split it "
      "by rows over at least {} ranks",
      quote(table.name), table.rows, kMaxShardRows, (table.rows - 1) / kMaxShardRows + 1));
}

void check_gpu_rows(const Config& config, const Plan& plan) {
  for (int rank = 0; rank < plan.cluster.ranks; ++rank) {
    int64_t rows = 0;
    for (size_t t = 0; t < plan.tables.size(); ++t) {
      const int shard = plan.tables[t].shard_on(rank, plan.cluster.ranks);
      rows += shard < 0 ? 0 : plan.tables[t].shard_rows(shard, config.tables[t].rows);
    }
    if (rows <= kMaxGpuRows) continue;
    throw PlanError(
        fmt::format("the tables do not fit: rank {} would hold {} rows, and a GPU holds at most "
                    "{}. Split them by rows over more ranks",
                    rank, rows, kMaxGpuRows));
  }
}

}  // namespace

std::optional<Plan> reuse_plan(const Config& config, const Cluster& cluster,
                               const std::vector<TablePlan>& tables) {
  if (tables.size() != config.tables.size()) return std::nullopt;
  for (size_t t = 0; t < tables.size(); ++t) {
    const auto [shards, first_rank] = tables[t];
    const Sharding wanted = config.tables[t].sharding;
    const bool follows = (shards == 1 && wanted != Sharding::kRow) ||
                         (shards == cluster.ranks && wanted != Sharding::kTable);
    if (!follows || first_rank < 0 || first_rank >= cluster.ranks ||
        config.tables[t].rows > kMaxShardRows * shards)
      return std::nullopt;
  }
  const Planner planner(config, cluster);
  Plan plan = planner.with_loads(tables);
  if (cluster.on_gpus) check_gpu_rows(config, plan);
  return planner.fits(plan) ? std::optional(plan) : std::nullopt;
}

Plan make_plan(const Config& config, const Cluster& cluster) {
  for (const TableConfig& table : config.tables) check_row_limit(table, cluster.ranks);
  const Planner planner(config, cluster);
  Plan plan = planner.best();
  if (cluster.on_gpus) check_gpu_rows(config, plan);
  if (!planner.fits(plan)) {
    throw PlanError(explain_refusal(config, plan, [&](const Config& other) {
      return planner.fits(Planner(other, cluster).best());
    }));
  }
  return plan;
}

}  // namespace tbe
