#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "diagnostics/bench/workload.h"
#include "sharding/cost.h"
#include "sharding/describe.h"
#include "sharding/planner.h"

namespace tbe::test {
namespace {

std::string bottleneck(const Config& config, const Cluster& cluster) {
  return nlohmann::json::parse(plan_json(config, make_plan(config, cluster)))["bottleneck"];
}

TEST(Prediction, ExpectsAsManyDistinctRowsAsDrawsGive) {
  for (const double skew : {0.0, 0.7, 1.05, 1.5}) {
    const Shape shape{"", {1, 300, 50'000, 10'000'000}, {1, 1, 1, 1}, {1}, 50'000, skew};
    const std::vector<int64_t> drawn = distinct_rows(shape, 0);
    for (size_t t = 0; t < drawn.size(); ++t)
      EXPECT_NEAR(expected_distinct(50'000, shape.rows[t], skew) / drawn[t], 1, 0.05) << skew;
  }
}

// The owner sends 1,500 vectors of 1,000 bytes, and gets as many back. A third are for its host.
TEST(Prediction, AnExchangeTakesAsLongAsTheBusiestRanksSlowerLink) {
  Config config{.tables = {{.name = "t", .rows = 10, .dim = 250, .sharding = Sharding::kTable}},
                .runtime = {.plan_batch_size = 2000},
                .hardware = {.link_bandwidth = 1'000'000, .network_bandwidth = 1'000'000}};
  const Cluster cluster{.ranks = 4, .budget = 1e9, .hosts = {0, 0, 2, 2}};
  EXPECT_NEAR(make_plan(config, cluster).time.exchange, 2, 1e-9);
  config.runtime.exchange_precision = Precision::kBf16;
  EXPECT_NEAR(make_plan(config, cluster).time.exchange, 1, 1e-9);
  config.hardware.ranks_per_host = 4;
  EXPECT_NEAR(make_plan(config, cluster).time.exchange, 1.5, 1e-9);
}

TEST(Prediction, NamesWhatIsSlowest) {
  Config config{.tables = {{.name = "t", .rows = 100'000, .dim = 64, .bag_size = 50}}};
  Cluster cluster{.ranks = 2, .budget = 1e9};
  EXPECT_EQ(bottleneck(config, cluster), "memory");
  config.hardware = {.link_bandwidth = 1000};
  EXPECT_EQ(bottleneck(config, cluster), "exchange");
  config.hardware = {.latency_seconds = 1};
  EXPECT_EQ(bottleneck(config, cluster), "latency");
  config.hardware = {};
  cluster.dense = {.flops = 1e12};
  EXPECT_EQ(bottleneck(config, cluster), "dense_model");
}

// Split, each bag would send a vector to every rank.
TEST(Prediction, ASlowNetworkKeepsLongBagsWhole) {
  Config config;
  for (int t = 0; t < 8; ++t) {
    config.tables.push_back(
        {.name = std::to_string(t), .rows = 100'000, .dim = 64, .bag_size = t == 0 ? 20.0 : 1.0});
  }
  const Cluster cluster{.ranks = 8, .budget = 1e9, .hosts = {0, 1, 2, 3, 4, 5, 6, 7}};
  config.hardware.network_bandwidth = 100'000'000'000;
  EXPECT_EQ(make_plan(config, cluster).tables[0].shard_count(), 8);

  config.hardware.network_bandwidth = 10'000'000;
  EXPECT_EQ(make_plan(config, cluster).tables[0].shard_count(), 1);
}

}  // namespace
}  // namespace tbe::test
