#include "sharding/planner.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "sharding/describe.h"
#include "sharding/refusal.h"
#include "tests/support/checks.h"

namespace tbe::test {
namespace {

constexpr double kGiB = 1 << 30;

TableConfig table(const std::string& name, int64_t rows, int64_t dim,
                  Sharding sharding = Sharding::kAuto) {
  return {.name = name, .rows = rows, .dim = dim, .sharding = sharding};
}

TEST(Planner, SplitsATableThatFitsNoRankUnlessForbidden) {
  Config config{.tables = {table("big", 3 << 20, 128)}};
  const Cluster cluster{.ranks = 2, .budget = kGiB};
  EXPECT_EQ(make_plan(config, cluster).tables[0].shard_count(), 2);
  config.tables[0].sharding = Sharding::kTable;
  EXPECT_TRUE(fails(ErrorKind::kPlan,
                    {R"(table "big")", "MiB over the budget of 1.00 GiB", R"(sharding to "row")"},
                    [&] { make_plan(config, cluster); }));
}

TEST(Planner, CountsOptimizerStateAndDecayStamps) {
  Config config{.tables = {table("t", 1'000'000, 5)}};
  const Cluster cluster{.budget = 50e6};
  config.optimizer = {.type = OptimizerType::kAdagrad,
                      .weight_decay_mode = DecayMode::kDecoupleGlobal};
  const Load load = make_plan(config, cluster).loads[0];
  EXPECT_EQ(load.weights, 20e6);
  EXPECT_EQ(load.state, 20e6);
  EXPECT_EQ(load.stamps, 8e6);
  config.optimizer = {.type = OptimizerType::kAdam};
  EXPECT_TRUE(fails(ErrorKind::kPlan, {"38.15 MiB of optimizer state"},
                    [&] { make_plan(config, cluster); }));
}

TEST(Planner, CountsEachPrecisionAndPlacement) {
  Config config{.tables = {table("t", 1000, 30)},
                .optimizer = {.type = OptimizerType::kRowwiseAdagrad}};
  const auto load = [&](Precision precision, Placement placement) {
    config.tables[0].precision = precision;
    config.tables[0].placement = placement;
    Load planned = make_plan(config, {.budget = kGiB}).loads[0];
    return std::array{planned.weights + planned.state, planned.cache, planned.offloaded};
  };
  using Bytes = std::array<double, 3>;
  EXPECT_EQ(load(Precision::kBf16, Placement::kResident), (Bytes{64'000, 0, 0}));
  EXPECT_EQ(load(Precision::kInt8, Placement::kResident), (Bytes{44'000, 0, 0}));
  EXPECT_EQ(load(Precision::kFp32, Placement::kOffloaded), (Bytes{0, 0, 128'000}));
  EXPECT_EQ(load(Precision::kFp16, Placement::kCached), (Bytes{0, 4000 + 200 * (64 + 16), 64'000}));
}

TEST(Planner, ARefusalProposesWhatWouldFitAndNothingElse) {
  Config config{.tables = {table("small", 1000, 128), table("big", 2 << 20, 128)}};
  const auto advice = [&](double budget, double offload_budget) {
    try {
      make_plan(config, {.budget = budget * kGiB, .offload_budget = offload_budget * kGiB});
    } catch (const PlanError& error) {
      const std::string text = error.what();
      const size_t start = text.find("would fit with ");
      return start == std::string::npos
                 ? "none"
                 : text.substr(start + 15, text.find(". ", start) - start - 15);
    }
    return std::string("fits");
  };
  EXPECT_EQ(advice(0.6, 0), R"(precision = "fp16" for "big")");
  EXPECT_EQ(
      advice(0.3, 2),
      R"(precision = "int8" for "big", or with placement = "cached" for "big", or with placement = "offloaded" for "big")");
  EXPECT_EQ(
      advice(0.1, 2),
      R"(cache.fraction = 0.05 and placement = "cached" for "big", or with placement = "offloaded" for "big")");
  EXPECT_EQ(advice(0.1, 0.5), "none");
  config.tables[1].placement = Placement::kCached;
  EXPECT_EQ(
      advice(0.1, 2),
      R"(precision = "int8" for "big", or with cache.fraction = 0.05, or with placement = "offloaded" for "big")");
  EXPECT_EQ(advice(0.5, 0.6), R"(precision = "fp16" for "big")");
  EXPECT_EQ(advice(2, 0.1), R"(placement = "resident" for "big")");
  config.cache.fraction = 0.05;
  EXPECT_EQ(advice(0.1, 2), "fits");
}

TEST(Planner, AdviceForThousandsOfTablesTakesFewTrialsAndFits) {
  Config config;
  for (int t = 0; t < 2600; ++t) config.tables.push_back(table(std::to_string(t), 1 << 20, 128));
  Plan plan = make_plan(config, {.ranks = 128, .budget = 1e12});
  plan.cluster.budget = 8 * kGiB;
  int trials = 0;
  const std::string advice = explain_refusal(config, plan, [&](const Config& other, Tiers) {
    ++trials;
    return std::ranges::count(other.tables, Precision::kFp16, &TableConfig::precision) >= 1234;
  });
  EXPECT_NE(advice.find("and the next 1218 by size"), std::string::npos) << advice;
  EXPECT_LT(trials, 40);
}

TEST(Planner, SplitsAnOffloadedTableThatFitsNoRanksDisk) {
  Config config{.tables = {table("big", 3 << 20, 128)}};
  config.tables[0].placement = Placement::kOffloaded;
  const Cluster cluster{.ranks = 2, .budget = kGiB, .offload_budget = kGiB};
  EXPECT_EQ(make_plan(config, cluster).tables[0].shard_count(), 2);
  config.tables[0].sharding = Sharding::kTable;
  EXPECT_TRUE(fails(ErrorKind::kPlan, {R"(table "big")", "1.50 GiB of disk"},
                    [&] { make_plan(config, cluster); }));
}

TEST(Planner, KeepsEqualTablesWholeAndSpreadsThemEvenly) {
  Config config;
  for (int t = 0; t < 12; ++t) config.tables.push_back(table(std::to_string(t), 100'000, 64));
  for (TableConfig& each : config.tables) each.bag_size = 20;
  std::vector<int> held(4);
  for (const TablePlan& placed : make_plan(config, {.ranks = 4, .budget = kGiB}).tables) {
    EXPECT_EQ(placed.shard_count(), 1);
    ++held[placed.owner_of(0)];
  }
  EXPECT_EQ(held, std::vector(4, 3));
}

TEST(Planner, SplitsASmallTableThatHasMostOfTheLookups) {
  Config config{
      .tables = {table("busy", 100'000, 64), table("a", 100'000, 64), table("b", 100'000, 64)}};
  config.tables[0].bag_size = 200;
  const Plan plan = make_plan(config, {.ranks = 2, .budget = kGiB});
  EXPECT_EQ(plan.tables[0].shard_count(), 2);
  EXPECT_NEAR(plan.loads[0].lookups / plan.loads[1].lookups, 1, 0.02);
}

TEST(Planner, SplitsOrRefusesMoreRowsThanAShardCanNumber) {
  const Config config{.tables = {table("t", kMaxShardRows + 1, 1)}};
  EXPECT_EQ(make_plan(config, {.ranks = 2, .budget = 1e15}).tables[0].shard_count(), 2);
  EXPECT_TRUE(
      fails(ErrorKind::kPlan, {"at least 2 ranks"}, [&] { make_plan(config, {.budget = 1e15}); }));
}

TEST(Planner, BlamesTheBatchWhenBuffersAreWhatDoesNotFit) {
  const Config config{.tables = {table("t", 10, 64)}, .runtime = {.plan_batch_size = 1 << 28}};
  EXPECT_TRUE(
      fails(ErrorKind::kPlan, {"smaller batch"}, [&] { make_plan(config, {.budget = kGiB}); }));
}

TEST(Planner, CountsACopyOfTheWholeGradientOnceAnyTableClips) {
  Config config{.tables = {table("a", 10, 1), table("b", 10, 99)},
                .runtime = {.plan_batch_size = 1000}};
  const double plain = make_plan(config, {.budget = kGiB}).loads[0].buffers;
  config.tables[0].optimizer.max_gradient = 1;
  EXPECT_GE(make_plan(config, {.budget = kGiB}).loads[0].buffers - plain, 1000 * 100 * 4);
}

TEST(Planner, CountsTheGradientsThatAnOwnerKeepsForAnAccumulatedUpdate) {
  Config config{.tables = {table("t", 10, 100, Sharding::kTable)},
                .runtime = {.plan_batch_size = 1600}};
  const Cluster cluster{.ranks = 16, .budget = kGiB};
  const double plain = make_plan(config, cluster).loads[0].buffers;
  config.runtime.plan_accumulation = true;
  EXPECT_GE(make_plan(config, cluster).loads[0].buffers - plain, 1600 * 100 * 4);
}

TEST(Planner, RandomPlansHoldEveryValueWithinTheBudgetAndAsForced) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Config config;
    double bytes = 0;
    for (int t = 1 + random() % 12; t > 0; --t) {
      config.tables.push_back(table(std::to_string(t), 1 + random() % (1 << (random() % 25)),
                                    1 + random() % 128, static_cast<Sharding>(random() % 6)));
      bytes += 4.0 * config.tables.back().rows * config.tables.back().dim;
    }
    const int ranks = 1 + random() % 8;
    config.hardware.ranks_per_host = 1 + random() % ranks;
    const Cluster cluster{.ranks = ranks, .budget = 64e6 + bytes / ranks * 3};
    Plan plan;
    try {
      plan = make_plan(config, cluster);
    } catch (const PlanError&) {
      for (TableConfig& each : config.tables) each.sharding = Sharding::kAuto;
      plan = make_plan(config, cluster);
      --accepted;
    }
    ++accepted;
    std::vector<double> held(ranks);
    for (size_t t = 0; t < plan.tables.size(); ++t) {
      const TablePlan& placed = plan.tables[t];
      int64_t values = 0;
      for (const int rank : placed.ranks) {
        const ShardPlan shard = placed.shard_on(rank).value_or(ShardPlan());
        values += shard.rows.count * shard.columns.count;
        held[rank] += 4.0 * shard.rows.count * shard.columns.count;
      }
      EXPECT_EQ(values, placed.rows * placed.columns * (placed.is_replicated() ? ranks : 1));
      if (config.tables[t].sharding != Sharding::kAuto && placed.ranks.size() > 1) {
        EXPECT_EQ(placed.sharding, config.tables[t].sharding);
      }
    }
    for (int rank = 0; rank < ranks; ++rank) {
      EXPECT_LE(plan.loads[rank].memory(), cluster.budget);
      EXPECT_GE(plan.loads[rank].weights, held[rank]);
    }
    const std::optional kept =
        reuse_plan(config, cluster, parse_plan(plan_json(config, plan), config, ranks));
    EXPECT_EQ(kept.value_or(Plan()).tables, plan.tables);
  }
  EXPECT_GT(accepted, 150);
}

TEST(Planner, ReplicatesOnlyTheTablesThatAreSmallBesideTheBatch) {
  const Config config{
      .tables = {table("small", 100, 16), table("a", 1'000'000, 16), table("b", 1'000'000, 16)},
      .runtime = {.plan_batch_size = 4096}};
  const Plan plan = make_plan(config, {.ranks = 2, .budget = kGiB, .hosts = {0, 1}});
  EXPECT_EQ(sharding_summary(plan), "3 tables: 2 whole, 1 replicated");
  EXPECT_TRUE(plan.tables[0].is_replicated());
}

// By rows, each bag would need a vector from every rank.
TEST(Planner, SplitsLongBagsOfWideRowsByColumnsOrElseWithinAHost) {
  Config config{.tables = {table("t", 10'000'000, 512)}, .runtime = {.plan_batch_size = 65536}};
  config.tables[0].bag_size = 30;
  const Cluster cluster{.ranks = 16, .budget = 70 * kGiB, .on_gpus = true};
  EXPECT_EQ(make_plan(config, cluster).tables[0].sharding, Sharding::kColumn);
  config.tables[0].precision = Precision::kInt8;
  config.tables.push_back(config.tables[0]);
  const Plan plan = make_plan(config, cluster);
  EXPECT_EQ(sharding_summary(plan), "2 tables: 2 split within a host");
  EXPECT_NE(plan.tables[0].ranks[0] / 8, plan.tables[1].ranks[0] / 8);
}

TEST(Planner, KeepsAnEarlierPlanUnlessItsHostsOrSettingsHaveChanged) {
  Config config{.tables = {table("t", 100, 8)}};
  const auto keeps = [&](Sharding sharding, const std::vector<int>& ranks) {
    const Cluster cluster{.ranks = 4, .budget = kGiB, .hosts = {0, 1, 0, 1}};
    return reuse_plan(config, cluster, {{100, 8, ranks, sharding}}).has_value();
  };
  EXPECT_TRUE(keeps(Sharding::kTable, {3}));
  EXPECT_TRUE(keeps(Sharding::kHost, {3, 1}));
  EXPECT_FALSE(keeps(Sharding::kHost, {0, 1}));
  EXPECT_FALSE(keeps(Sharding::kRow, {0, 1, 2, 2}));
  EXPECT_FALSE(keeps(Sharding::kReplicated, {0, 1}));
  config.tables[0].sharding = Sharding::kColumn;
  EXPECT_TRUE(keeps(Sharding::kColumn, {2, 3}));
  EXPECT_FALSE(keeps(Sharding::kTable, {3}));
}

// Half of 100 one-id bags leave their rank: an id and an offset, a vector, and its gradient. The
// lane has a count and a last offset, and each rank sends a verdict and a flag.
TEST(Planner, ReportsTheBytesThatAStepExchanges) {
  const Config config{.tables = {table("a\"\n", 1000, 8, Sharding::kTable)},
                      .runtime = {.plan_batch_size = 100}};
  const Plan plan = make_plan(config, {.ranks = 2, .budget = kGiB});
  const auto json = nlohmann::json::parse(plan_json(config, plan));
  EXPECT_EQ(json["exchanged_bytes_per_step"], 50 * (8 + 32 + 32) + 20 + 2 * 20);
  EXPECT_EQ(json["tables"][0]["name"], "a\"\n");
  EXPECT_NE(plan_text(config, plan).find("a\"\\x0a"), std::string::npos);
}

}  // namespace
}  // namespace tbe::test
