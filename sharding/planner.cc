#include "sharding/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>

#include "sharding/cost.h"
#include "sharding/refusal.h"
#include "sharding/speeds.h"
#include "sharding/storage.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// Below this many bytes a rank, uneven memory is not worth balancing.
constexpr double kSmallMemory = 256.0 * (1 << 20);
// The estimates are rough, so a less plain plan must cut the score to this fraction.
constexpr double kRequiredGain = 0.97;
// A split table may also take the option that is lightest if so much of a shard's weight counts on
// top of its mean, since large shards are harder to balance.
constexpr std::array kUnevenness = {1.0, 0.25};

double largest(const std::vector<Load>& loads, double (*measure)(const Load&)) {
  return measure(*std::ranges::max_element(loads, {}, measure));
}
double memory_of(const Load& load) { return load.memory(); }
double offloaded_of(const Load& load) { return load.offloaded; }

// Returns a rank that would hold more rows than a GPU can number, and those rows.
std::optional<std::pair<int, int64_t>> too_many_rows(const Plan& plan) {
  if (!plan.cluster.on_gpus) return std::nullopt;
  std::vector<int64_t> rows(plan.cluster.ranks);
  for (const TablePlan& table : plan.tables) {
    for (int s = 0; s < std::ssize(table.ranks); ++s)
      rows[table.ranks[s]] += table.shard(table.is_replicated() ? 0 : s).rows.count;
  }
  const auto most = std::ranges::max_element(rows);
  if (*most <= kMaxGpuRows) return std::nullopt;
  return std::pair(static_cast<int>(most - rows.begin()), *most);
}

// The loads that a table causes under one option. Shards differ by at most one row, and slices are
// all counted as the widest.
struct TableLoads {
  Option option;
  Load source;
  Load larger_shard;
  Load smaller_shard;
  int64_t larger_shards = 0;

  const Load& shard(int index) const {
    return index < larger_shards ? larger_shard : smaller_shard;
  }

  // The mean of a measure over all ranks.
  template <class Measure>
  double mean(const Measure& measure, int ranks) const {
    const auto larger = static_cast<double>(larger_shards);
    return measure(source) +
           (larger * measure(larger_shard) + (option.ranks - larger) * measure(smaller_shard)) /
               ranks;
  }
};

// For each table, the loads of the option that it takes.
using Choices = std::vector<const TableLoads*>;

class Planner {
 public:
  Planner(const Config& config, const Cluster& cluster)
      : config_(config),
        cluster_(with_hosts(config, cluster)),
        hosts_(ranks_by_host(cluster_)),
        costs_(config, cluster_),
        speeds_(config, cluster_),
        base_(costs_.base()) {
    for (const TableConfig& table : config.tables) {
      const Load alone = loads_of(table, {}).shard(0);
      mean_seconds_ += speeds_.seconds(alone) / cluster.ranks;
      mean_memory_ += alone.memory() / cluster.ranks;
      mean_offloaded_ += alone.offloaded / cluster.ranks;
    }
    mean_seconds_ = std::max(mean_seconds_, 1e-12);
    mean_memory_ = std::max(mean_memory_, kSmallMemory);
    mean_offloaded_ = std::max(mean_offloaded_, kSmallMemory);
  }

  // If no plan fits, this returns the one that comes nearest.
  Plan best() {
    std::optional<Plan> best;
    std::optional<Plan> tightest;
    const auto consider = [&](const Choices& choices) {
      Plan plan = place(choices, false);
      if (!fits(plan)) plan = place(choices, true);
      if (fits(plan) && !too_many_rows(plan)) {
        if (!best || score(plan) < kRequiredGain * score(*best)) best = std::move(plan);
      } else if (!tightest || excess(plan) < excess(*tightest)) {
        tightest = std::move(plan);
      }
      return true;
    };
    list_options(true);
    const Choices whole = first_options();
    const Choices by_rows = finest_options();
    for_candidates(whole, by_rows, consider);
    if (!best) return tightest.value_or(Plan());

    // The other kinds save time and not memory, so they are tried only for a job that fits.
    std::vector<std::pair<Choices, Choices>> tried = {{whole, by_rows}};
    for (const Choices& unsplit : {whole, with_replicas(whole)}) {
      std::vector<Choices> splits = {by_rows};
      for (const double unevenness : kUnevenness) splits.push_back(lightest_splits(unevenness));
      for (const Choices& split : splits) {
        if (std::ranges::count(tried, std::pair(unsplit, split)) > 0) continue;
        tried.emplace_back(unsplit, split);
        for_candidates(unsplit, split, consider);
      }
    }
    return *best;
  }

  // Whether any plan fits. Most jobs that do not are too large even for all ranks together.
  bool any_fits() {
    list_options(false);
    const Choices whole = first_options();
    const Choices by_rows = finest_options();
    const auto least = [&](size_t t, double (*measure)(const Load&)) {
      return std::min(whole[t]->mean(measure, cluster_.ranks),
                      by_rows[t]->mean(measure, cluster_.ranks));
    };
    double memory = base_.memory();
    double offloaded = 0;
    for (size_t t = 0; t < whole.size(); ++t) {
      memory += least(t, memory_of);
      offloaded += least(t, offloaded_of);
    }
    bool found = false;
    if (memory <= cluster_.budget && offloaded <= cluster_.offload_budget)
      for_candidates(whole, by_rows,
                     [&](const Choices& choices) { return !(found = fits(place(choices, true))); });
    return found;
  }

  std::optional<Plan> with_loads(const std::vector<TablePlan>& tables) const {
    Plan plan{cluster_, tables, std::vector(cluster_.ranks, base_)};
    Load sources;
    std::vector<Option> options;
    for (size_t t = 0; t < tables.size(); ++t) {
      if (!is_allowed(tables[t], config_.tables[t], cluster_)) return std::nullopt;
      plan.tables[t].rows = config_.tables[t].rows;
      const TableLoads loads = loads_of(
          config_.tables[t], {tables[t].sharding, static_cast<int>(tables[t].ranks.size())});
      sources += loads.source;
      options.push_back(loads.option);
      for (int s = 0; s < loads.option.ranks; ++s) plan.loads[tables[t].ranks[s]] += loads.shard(s);
    }
    sources.buffers += costs_.shared_buffers(options);
    for (Load& load : plan.loads) load += sources;
    plan.time = speeds_.predict(plan.loads, costs_.further_exchanges(tables));
    return plan;
  }

  bool fits(const Plan& plan) const { return excess(plan) == 0; }

 private:
  TableLoads loads_of(const TableConfig& table, Option option) const {
    const TableCost cost = costs_.of_table(table, option);
    const TablePlan plan =
        TablePlan::in_turn(table.rows, table.dim, option.sharding, option.ranks, 0, option.ranks);
    const int shards = plan.row_map().shards;
    const ColumnMap slices = plan.column_map();
    const auto holding = [&](int64_t rows) {
      Load load = Storage(config_, table, rows, slices.width_of(slices.slices - 1)).load;
      load += key_load(table, rows, cluster_.on_gpus);
      if (table.has_keys() && table.min_count > 1)
        load.state += static_cast<double>(table.count_memory) / shards;
      const bool is_idle = rows == 0 && option.sharding != Sharding::kHost && !table.has_keys();
      return is_idle ? load : load += cost.owner;
    };
    return {option, cost.source, holding(table.rows / shards + 1), holding(table.rows / shards),
            table.rows % shards};
  }

  // Unless `all` are wanted, a table that is free to choose has only the two plainest.
  void list_options(bool all) {
    for (const TableConfig& table : config_.tables) {
      std::vector<TableLoads>& loads = options_.emplace_back();
      for (const Option option : options_for(table, cluster_)) {
        if (all || table.sharding != Sharding::kAuto || loads.size() < 2)
          loads.push_back(loads_of(table, option));
      }
    }
  }

  // For each table, the option that has the lowest `cost`, or the first of those.
  template <class Cost>
  Choices choose(const Cost& cost) const {
    Choices choices(options_.size());
    std::ranges::transform(options_, choices.begin(), [&](const std::vector<TableLoads>& options) {
      return &*std::ranges::min_element(options, {}, cost);
    });
    return choices;
  }

  Choices first_options() const {
    return choose([](const TableLoads&) { return 0; });
  }

  Choices finest_options() const {
    return choose([](const TableLoads& loads) { return -loads.option.ranks; });
  }

  double mean_weight(const TableLoads& loads) const {
    return loads.mean([&](const Load& load) { return weight(load, false); }, cluster_.ranks);
  }

  Choices with_replicas(Choices choices) const {
    for (size_t t = 0; t < choices.size(); ++t) {
      for (const TableLoads& loads : options_[t]) {
        if (loads.option.sharding == Sharding::kReplicated &&
            mean_weight(loads) < mean_weight(*choices[t]))
          choices[t] = &loads;
      }
    }
    return choices;
  }

  Choices lightest_splits(double unevenness) const {
    return choose([&](const TableLoads& loads) {
      const double uneven = 1 - static_cast<double>(loads.option.ranks) / cluster_.ranks;
      return std::pair(loads.option.ranks == 1,
                       mean_weight(loads) + unevenness * uneven * weight(loads.shard(0), false));
    });
  }

  // Gives ever more of the tables their `split` option, heaviest first, while `visit` returns true.
  template <class Visit>
  void for_candidates(Choices choices, const Choices& split, const Visit& visit) const {
    std::vector<size_t> free = heaviest_first(choices, false);
    std::erase_if(free, [&](size_t t) {
      return choices[t] == split[t] || choices[t]->option.ranks == cluster_.ranks;
    });
    for (size_t count = 0;; count = std::min(free.size(), count + 1 + count / 2)) {
      for (size_t i = 0; i < count; ++i) choices[free[i]] = split[free[i]];
      if (!visit(choices) || count == free.size()) return;
    }
  }

  double weight(double memory, double offloaded, double seconds) const {
    return memory / mean_memory_ + offloaded / mean_offloaded_ + 2 * seconds / mean_seconds_;
  }

  double weight(const Load& load, bool memory_only) const {
    return weight(load.memory(), load.offloaded, memory_only ? 0 : speeds_.seconds(load));
  }

  // The slowest rank sets the pace, and the fullest one the size of the machines.
  double score(const Plan& plan) const {
    const double latency =
        costs_.further_exchanges(plan.tables) * speeds_.hardware().latency_seconds;
    return weight(largest(plan.loads, memory_of), largest(plan.loads, offloaded_of),
                  plan.time.of_tables() + latency);
  }

  double excess(const Plan& plan) const {
    return std::max(0.0, largest(plan.loads, memory_of) - cluster_.budget) +
           std::max(0.0, largest(plan.loads, offloaded_of) - cluster_.offload_budget);
  }

  // The tables that have a shard on every rank come first, in their order, since they have no
  // choice.
  std::vector<size_t> heaviest_first(const Choices& choices, bool memory_only) const {
    std::vector<double> weights(choices.size());
    std::ranges::transform(choices, weights.begin(), [&](const TableLoads* loads) {
      return loads->option.ranks == cluster_.ranks ? HUGE_VAL
                                                   : weight(loads->shard(0), memory_only);
    });
    std::vector<size_t> order(choices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t t) { return weights[t]; });
    return order;
  }

  // Each table looks at every rank, so what it compares is worked out once.
  struct LoadSummary {
    double memory;
    double offloaded;
    double weight;
  };

  // Returns the ranks on which the fullest is least full. They are a host, or else consecutive.
  std::vector<int> lightest_team(Option option, const LoadSummary& shard,
                                 const std::vector<LoadSummary>& ranks) const {
    const double memory_left = cluster_.budget - shard.memory;
    const double offload_left = cluster_.offload_budget - shard.offloaded;
    // It makes a rank without room lose to those that have some.
    constexpr double kNoRoom = 1e6;
    const auto fullness = [&](int rank) {
      const LoadSummary& load = ranks[rank];
      return load.weight +
             (load.memory > memory_left || load.offloaded > offload_left ? kNoRoom : 0);
    };
    const auto fullest = [&](const auto& team) {
      return std::ranges::max(team | std::views::transform(fullness));
    };
    if (option.sharding == Sharding::kHost) {
      return *std::ranges::min_element(hosts_, {}, [&](const std::vector<int>& host) {
        return std::ssize(host) == option.ranks ? fullest(host) : HUGE_VAL;
      });
    }
    int lightest = 0;
    double least = HUGE_VAL;
    for (int first = 0; first + option.ranks <= cluster_.ranks; first += option.ranks) {
      const double own = option.ranks == 1 ? fullness(first)
                                           : fullest(std::views::iota(first, first + option.ranks));
      if (own < least) std::tie(least, lightest) = std::pair(own, first);
    }
    std::vector<int> team(option.ranks);
    std::iota(team.begin(), team.end(), lightest);
    return team;
  }

  // Each table goes to the ranks with the least load or, if `memory_only`, with the least memory.
  Plan place(const Choices& choices, bool memory_only) const {
    const auto summary_of = [&](const Load& load) {
      return LoadSummary{load.memory(), load.offloaded, weight(load, memory_only)};
    };
    Load common = base_;
    std::vector<Option> options;
    for (const TableLoads* loads : choices) {
      common += loads->source;
      options.push_back(loads->option);
    }
    common.buffers += costs_.shared_buffers(options);
    Plan plan{cluster_, std::vector<TablePlan>(choices.size()),
              std::vector(cluster_.ranks, common)};
    std::vector<int> all(cluster_.ranks);
    std::iota(all.begin(), all.end(), 0);
    // It is filled when the first table that has a choice needs it.
    std::vector<LoadSummary> ranks;
    int turn = 0;
    for (const size_t t : heaviest_first(choices, memory_only)) {
      const TableLoads& loads = *choices[t];
      const bool chooses = loads.option.ranks < cluster_.ranks;
      if (chooses && ranks.empty())
        std::ranges::transform(plan.loads, std::back_inserter(ranks), summary_of);
      TablePlan& table = plan.tables[t];
      table = {config_.tables[t].rows, config_.tables[t].dim,
               chooses ? lightest_team(loads.option, summary_of(loads.shard(0)), ranks) : all,
               loads.option.sharding};
      // Row 0 is often a table's most used, so each table starts on another rank.
      if (table.row_map().shards > 1)
        std::ranges::rotate(table.ranks, table.ranks.begin() + turn++ % loads.option.ranks);
      for (int s = 0; s < loads.option.ranks; ++s) {
        const Load& load = plan.loads[table.ranks[s]] += loads.shard(s);
        if (chooses) ranks[table.ranks[s]] = summary_of(load);
      }
    }
    plan.time = speeds_.predict(plan.loads, costs_.further_exchanges(plan.tables));
    return plan;
  }

  const Config& config_;
  Cluster cluster_;
  std::vector<std::vector<int>> hosts_;
  Costs costs_;
  Speeds speeds_;
  Load base_;
  // By table, in the order of `options_for`.
  std::vector<std::vector<TableLoads>> options_;
  double mean_seconds_ = 0;
  double mean_memory_ = 0;
  double mean_offloaded_ = 0;
};

void check_gpu_rows(const Plan& plan) {
  const std::optional<std::pair<int, int64_t>> beyond = too_many_rows(plan);
  if (!beyond) return;
  throw PlanError(
      fmt::format("the tables do not fit: rank {} would hold {} rows, and a GPU holds at most "
                  "{}. Split them by rows over more ranks",
                  beyond->first, beyond->second, kMaxGpuRows));
}

// A key table's `rows` is only a limit. If there is no room for all of them, the plan is for tables
// that start empty and take what the budget leaves.
std::optional<Config> without_key_limits(Config config) {
  bool changed = false;
  for (TableConfig& table : config.tables) {
    if (table.has_keys()) changed = std::exchange(table.rows, 0) > 0 || changed;
  }
  return changed ? std::optional(config) : std::nullopt;
}

}  // namespace

std::optional<Plan> reuse_plan(const Config& config, const Cluster& cluster,
                               const std::vector<TablePlan>& tables) {
  if (tables.size() != config.tables.size()) return std::nullopt;
  const Planner planner(config, cluster);
  std::optional<Plan> plan = planner.with_loads(tables);
  if (plan && planner.fits(*plan) && !too_many_rows(*plan)) return plan;
  const std::optional<Config> growing = without_key_limits(config);
  return growing ? reuse_plan(*growing, cluster, tables) : std::nullopt;
}

Plan make_plan(const Config& config, const Cluster& cluster) {
  Planner planner(config, cluster);
  Plan plan = planner.best();
  if (!planner.fits(plan) || too_many_rows(plan)) {
    if (const std::optional<Config> growing = without_key_limits(config))
      return make_plan(*growing, cluster);
  }
  check_gpu_rows(plan);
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
