#include "sharding/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/text.h"
#include "sharding/cost.h"
#include "sharding/refusal.h"
#include "sharding/speeds.h"
#include "sharding/storage.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// Below this many bytes a rank, uneven memory is not worth balancing.
constexpr double kSmallMemory = 256.0 * (1 << 20);
// The estimates are rough, so splitting more tables must cut the score to this fraction.
constexpr double kRequiredGain = 0.97;

double largest(const std::vector<Load>& loads, double (*measure)(const Load&)) {
  return measure(*std::ranges::max_element(loads, {}, measure));
}
double memory_of(const Load& load) { return load.memory(); }
double offloaded_of(const Load& load) { return load.offloaded; }

// The loads that a table causes with a given number of shards. Shards differ by at most one row.
struct TableLoads {
  Load source;
  Load larger_shard;
  Load smaller_shard;
  int64_t larger_shards = 0;
  int shards = 1;
  int ranks = 1;

  const Load& shard(int index) const {
    return index < larger_shards ? larger_shard : smaller_shard;
  }

  // The mean of a measure over all ranks.
  double mean(double (*measure)(const Load&)) const {
    const auto larger = static_cast<double>(larger_shards);
    return measure(source) +
           (larger * measure(larger_shard) + (shards - larger) * measure(smaller_shard)) / ranks;
  }
};

class Planner {
 public:
  Planner(const Config& config, const Cluster& cluster)
      : config_(config),
        cluster_(cluster),
        costs_(config, cluster),
        speeds_(config, cluster),
        base_(costs_.base()) {
    for (const TableConfig& table : config.tables) {
      whole_.push_back(loads_of(table, 1));
      split_.push_back(loads_of(table, cluster.ranks));
      const Load& alone = whole_.back().shard(0);
      mean_seconds_ += speeds_.seconds(alone) / cluster.ranks;
      mean_memory_ += alone.memory() / cluster.ranks;
      mean_offloaded_ += alone.offloaded / cluster.ranks;
    }
    mean_seconds_ = std::max(mean_seconds_, 1e-12);
    mean_memory_ = std::max(mean_memory_, kSmallMemory);
    mean_offloaded_ = std::max(mean_offloaded_, kSmallMemory);
    heaviest_first_ = {heaviest_first(false), heaviest_first(true)};
  }

  // If no plan fits, this returns the one that comes nearest.
  Plan best() const {
    std::optional<Plan> best;
    std::optional<Plan> tightest;
    for_candidates([&](Plan plan) {
      if (fits(plan)) {
        if (!best || score(plan) < kRequiredGain * score(*best)) best = std::move(plan);
      } else if (!tightest || excess(plan) < excess(*tightest)) {
        tightest = std::move(plan);
      }
      return true;
    });
    return best ? *best : tightest.value_or(Plan());
  }

  // Whether any plan fits. Most jobs that do not are too large even for all ranks together.
  bool any_fits() const {
    double memory = base_.memory();
    double offloaded = 0;
    for (size_t t = 0; t < whole_.size(); ++t) {
      memory += std::min(whole_[t].mean(memory_of), split_[t].mean(memory_of));
      offloaded += std::min(whole_[t].mean(offloaded_of), split_[t].mean(offloaded_of));
    }
    bool found = false;
    if (memory <= cluster_.budget && offloaded <= cluster_.offload_budget)
      for_candidates([&](const Plan& plan) { return !(found = fits(plan)); });
    return found;
  }

  Plan with_loads(const std::vector<TablePlan>& tables) const {
    Plan plan = begin(tables);
    for (size_t t = 0; t < tables.size(); ++t) {
      if (!tables[t].is_split()) plan.loads[tables[t].owner_of(0)] += alone(t);
    }
    plan.time = speeds_.predict(plan.loads);
    return plan;
  }

  bool fits(const Plan& plan) const { return excess(plan) == 0; }

 private:
  // Splits ever more of the tables that are free to choose, heaviest first, while `visit` returns
  // true. Each time the others go to the rank with the least load or, if that does not fit, with
  // the least memory.
  template <class Visit>
  void for_candidates(const Visit& visit) const {
    std::vector<bool> split(config_.tables.size());
    std::vector<size_t> free;
    for (const size_t t : heaviest_first_[0]) {
      const TableConfig& table = config_.tables[t];
      const bool is_free = table.sharding == Sharding::kAuto;
      if (is_free) free.push_back(t);
      split[t] = table.sharding == Sharding::kRow || (is_free && table.rows > kMaxShardRows);
    }
    for (size_t count = 0;; count = std::min(free.size(), count + 1 + count / 2)) {
      for (size_t i = 0; i < count; ++i) split[free[i]] = true;
      Plan plan = place(split, false);
      if (!fits(plan)) plan = place(split, true);
      if (!visit(std::move(plan)) || count == free.size()) return;
    }
  }

  TableLoads loads_of(const TableConfig& table, int shards) const {
    const TableCost cost = costs_.of_table(table, shards);
    const auto holding = [&](int64_t rows) {
      Load load = Storage(config_, table, rows).load;
      return rows == 0 ? load : load += cost.owner;
    };
    return {cost.source,
            holding(table.rows / shards + 1),
            holding(table.rows / shards),
            table.rows % shards,
            shards,
            cluster_.ranks};
  }

  const Load& alone(size_t t) const { return whole_[t].shard(0); }

  double weight(double memory, double offloaded, double seconds) const {
    return memory / mean_memory_ + offloaded / mean_offloaded_ + 2 * seconds / mean_seconds_;
  }

  double weight(const Load& load, bool memory_only) const {
    return weight(load.memory(), load.offloaded, memory_only ? 0 : speeds_.seconds(load));
  }

  // The slowest rank sets the pace, and the fullest one the size of the machines.
  double score(const Plan& plan) const {
    return weight(largest(plan.loads, memory_of), largest(plan.loads, offloaded_of),
                  plan.time.of_tables());
  }

  double excess(const Plan& plan) const {
    return std::max(0.0, largest(plan.loads, memory_of) - cluster_.budget) +
           std::max(0.0, largest(plan.loads, offloaded_of) - cluster_.offload_budget);
  }

  std::vector<size_t> heaviest_first(bool memory_only) const {
    std::vector<size_t> order(whole_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t t) { return weight(alone(t), memory_only); });
    return order;
  }

  // Starts a plan with all loads except those on the owners of whole tables.
  Plan begin(std::vector<TablePlan> tables) const {
    Load common = base_;
    for (size_t t = 0; t < tables.size(); ++t)
      common += (tables[t].is_split() ? split_ : whole_)[t].source;
    std::vector<Load> loads(cluster_.ranks, common);
    for (size_t t = 0; t < tables.size(); ++t) {
      for (int shard = 0, count = tables[t].shard_count(); count > 1 && shard < count; ++shard)
        loads[tables[t].owner_of(shard)] += split_[t].shard(shard);
    }
    return {cluster_, std::move(tables), std::move(loads)};
  }

  Plan place(const std::vector<bool>& split, bool memory_only) const {
    std::vector<TablePlan> tables;
    tables.reserve(split.size());
    // Row 0 is often a table's most used, so each table starts on another rank.
    int first_rank = 0;
    for (size_t t = 0; t < split.size(); ++t) {
      tables.push_back(TablePlan::by_rows(config_.tables[t].rows, config_.tables[t].dim,
                                          split[t] ? cluster_.ranks : 1, first_rank,
                                          cluster_.ranks));
      if (split[t]) first_rank = (first_rank + 1) % cluster_.ranks;
    }
    Plan plan = begin(std::move(tables));
    // Each table looks at every rank, so what it compares is worked out once.
    struct LoadSummary {
      double memory;
      double offloaded;
      double weight;
    };
    const auto summary_of = [&](const Load& load) {
      return LoadSummary{load.memory(), load.offloaded, weight(load, memory_only)};
    };
    std::vector<LoadSummary> ranks(plan.loads.size());
    std::ranges::transform(plan.loads, ranks.begin(), summary_of);
    for (const size_t t : heaviest_first_[memory_only ? 1 : 0]) {
      if (plan.tables[t].is_split()) continue;
      const LoadSummary own = summary_of(alone(t));
      std::pair least(true, HUGE_VAL);
      int& lightest = plan.tables[t].ranks.front();
      for (int r = 0; r < cluster_.ranks; ++r) {
        const bool overflows = ranks[r].memory + own.memory > cluster_.budget ||
                               ranks[r].offloaded + own.offloaded > cluster_.offload_budget;
        if (const std::pair here(overflows, ranks[r].weight); here < least)
          std::tie(least, lightest) = std::pair(here, r);
      }
      ranks[lightest] = summary_of(plan.loads[lightest] += alone(t));
    }
    plan.time = speeds_.predict(plan.loads);
    return plan;
  }

  const Config& config_;
  Cluster cluster_;
  Costs costs_;
  Speeds speeds_;
  Load base_;
  // Each table's loads if it is whole, and if it is split.
  std::vector<TableLoads> whole_;
  std::vector<TableLoads> split_;
  // The tables in descending order, first of all costs and then of memory alone.
  std::array<std::vector<size_t>, 2> heaviest_first_;
  double mean_seconds_ = 0;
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

void check_gpu_rows(const Plan& plan) {
  std::vector<int64_t> rows(plan.cluster.ranks);
  for (const TablePlan& table : plan.tables) {
    for (int s = 0; s < table.shard_count(); ++s)
      rows[table.owner_of(s)] += table.shard(s).rows.count;
  }
  for (int rank = 0; rank < plan.cluster.ranks; ++rank) {
    if (rows[rank] <= kMaxGpuRows) continue;
    throw PlanError(
        fmt::format("the tables do not fit: rank {} would hold {} rows, and a GPU holds at most "
                    "{}. Split them by rows over more ranks",
                    rank, rows[rank], kMaxGpuRows));
  }
}

}  // namespace

std::optional<Plan> reuse_plan(const Config& config, const Cluster& cluster,
                               const std::vector<TablePlan>& tables) {
  if (tables.size() != config.tables.size()) return std::nullopt;
  for (size_t t = 0; t < tables.size(); ++t) {
    const int shards = tables[t].shard_count();
    const Sharding wanted = config.tables[t].sharding;
    const bool follows = (shards == 1 && wanted != Sharding::kRow) ||
                         (shards == cluster.ranks && wanted != Sharding::kTable);
    if (!follows || config.tables[t].rows > kMaxShardRows * shards) return std::nullopt;
  }
  const Planner planner(config, cluster);
  Plan plan = planner.with_loads(tables);
  if (cluster.on_gpus) check_gpu_rows(plan);
  return planner.fits(plan) ? std::optional(plan) : std::nullopt;
}

Plan make_plan(const Config& config, const Cluster& cluster) {
  for (const TableConfig& table : config.tables) check_row_limit(table, cluster.ranks);
  const Planner planner(config, cluster);
  Plan plan = planner.best();
  if (cluster.on_gpus) check_gpu_rows(plan);
  if (!planner.fits(plan)) {
    throw PlanError(explain_refusal(config, plan, [&](const Config& other, Tiers tiers) {
      Cluster judged = cluster;
      if (tiers != Tiers::kBoth)
        (tiers == Tiers::kMain ? judged.offload_budget : judged.budget) = HUGE_VAL;
      return Planner(other, judged).any_fits();
    }));
  }
  return plan;
}

}  // namespace tbe
