// Repeatability, and global decay over long times.

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "diagnostics/selftest/reference.h"
#include "runtime/step/engine.h"
#include "runtime/tables/row_access.h"
#include "sharding/planner.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Numbers);

std::vector<float> noise(size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = random_weight(1, static_cast<int64_t>(i), 1);
  return values;
}

Config with_global_decay(Config config, double rate, double decay) {
  config.optimizer.learning_rate = rate;
  config.optimizer.weight_decay = decay;
  config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
  return config;
}

TEST_P(Numbers, AHotRowGivesTheSameBitsInEveryRunAtAnyThreadCount) {
  BagList bags(1000, IdList(100, 7));
  for (int64_t b = 0; b < 1000; ++b) bags[b].push_back(b % 500);
  const OwnedBatch batch(bags);
  const std::vector<float> gradient = noise(bags.size() * 5);
  Config config = one_table(500, 5, Sharding::kRow, OptimizerType::kRowwiseAdagrad);
  Reference reference(config);
  reference.backward(batch.view(), gradient);
  reference.update();

  std::vector<float> first;
  for (int run = 0; run < 10; ++run) {
    config.runtime.threads = 1 + run % 5;
    Embeddings embeddings(config, alone());
    embeddings.backward(embeddings.prepare(batch.view()), gradient);
    const std::vector<float> table = embeddings.read_table("t");
    if (run == 0) first = table;
    EXPECT_EQ(table, first);
  }
  EXPECT_TRUE(close(first, reference.weights(0), 1e-3));
}

TEST_P(Numbers, AHotRowAmongManyOthersAgreesWithTheReference) {
  if (runtime().backend != BackendType::kCpu) GTEST_SKIP() << "a GPU's windows need far fewer ids";
  BagList bags(6000);
  for (size_t b = 0; b < bags.size(); ++b) {
    for (size_t i = 0; i < b % 25; ++i)
      bags[b].push_back(i % 2 == 0 ? 77 : static_cast<int64_t>(random_bits(b, i) % 20'000));
  }
  const OwnedBatch owned(bags);
  const std::vector<float> weights = noise(owned.indices.size());
  const std::vector<float> gradient = noise(bags.size() * 20);
  on_ranks(2, [&](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      for (const bool weighted : {false, true}) {
        Config config = one_table(20'000, 20, sharding, OptimizerType::kRowwiseAdagrad);
        config.tables[0].pooling = weighted ? Pooling::kSum : Pooling::kMean;
        const Batch batch{owned.indices, owned.offsets,
                          std::span(weights).first(weighted ? weights.size() : 0)};
        Reference reference(config);
        for (int rank = 0; rank < 2; ++rank) reference.backward(batch, gradient);
        reference.update();
        std::vector<std::vector<float>> tables;
        for (const int threads : {1, 3}) {
          config.runtime.threads = threads;
          Embeddings embeddings(config, comm);
          embeddings.backward(embeddings.prepare(batch), gradient);
          tables.push_back(embeddings.read_table("t"));
        }
        EXPECT_TRUE(tables[0] == tables[1]);
        EXPECT_TRUE(close(tables[0], reference.weights(0), 1e-3));
      }
    }
  });
}

// Large enough that every kernel shares its work out, and that a sort needs all its passes.
TEST_P(Numbers, ALargeBatchAgreesWithTheReference) {
  on_ranks(2, [](const Comm& comm) {
    Config config = with_global_decay(one_table(6000, 20), 0.1, 0.1);
    config.tables[0].pooling = Pooling::kMean;
    config.tables.push_back(
        {.name = "u", .rows = 3000, .dim = 3, .sharding = Sharding::kTable, .init_range = 0});
    config.runtime.threads = 3;
    BagList bags(2 * 3000);
    for (size_t b = 0; b < bags.size(); ++b) {
      for (size_t i = 0; i < b % 9; ++i)
        bags[b].push_back(static_cast<int64_t>(random_bits(b, i) % (b < 3000 ? 6000 : 3000)));
    }
    const OwnedBatch batch(bags);
    const std::vector<float> gradient = noise(3000 * 23);
    Embeddings embeddings(config, comm);
    Reference reference(config);
    for (int step = 0; step < 2; ++step) {
      embeddings.backward(embeddings.prepare(batch.view()), gradient);
      for (int rank = 0; rank < 2; ++rank) reference.backward(batch.view(), gradient);
      reference.update();
    }
    EXPECT_TRUE(close(look_up(embeddings, bags, 2), reference.forward(batch.view()), 1e-5));
  });
}

TEST_P(Numbers, InitialWeightsDependOnTheSeedAndNotOnThePlan) {
  const auto table_of = [](int64_t seed, Sharding sharding, const Comm& comm) {
    Config config = one_table(101, 7, sharding);
    config.seed = seed;
    config.tables[0].init_range = 0.01;
    return Embeddings(config, comm).read_table("t");
  };
  const std::vector<float> expected = table_of(5, Sharding::kTable, alone());
  EXPECT_NE(table_of(6, Sharding::kTable, alone()), expected);
  EXPECT_NEAR(std::ranges::min(expected), -0.01, 2e-4);
  EXPECT_NEAR(std::ranges::max(expected), 0.01, 2e-4);
  EXPECT_NEAR(std::reduce(expected.begin(), expected.end()) / 707, 0, 1e-3);
  for (const int ranks : {2, 3}) {
    on_ranks(ranks, [&](const Comm& comm) {
      for (const Sharding sharding : kEveryKind) EXPECT_EQ(table_of(5, sharding, comm), expected);
    });
  }
}

// The clock is wound forward on the host, which spares sixteen million steps.
TEST_P(Numbers, DecayIsAsExactAfterMoreStepsThanAFloatCanCount) {
  const Config config = with_global_decay(one_table(1, 1), 0.1, 0.1);
  for (const int64_t start : {0, 1 << 24}) {
    Context context(config, alone());
    Engine step(context, config, make_plan(config, context.cluster()));
    Clock clock;
    advance(config.optimizer, clock);
    for (const double each = clock.decay.now; clock.step < start; ++clock.step)
      clock.decay.now += each;
    context.device().upload(const_cast<Clock*>(step.tables().clocks().clock(0)), &clock,
                            sizeof(clock));
    step.rows(0, RowPart::kWeights).write_range(0, std::vector<float>{1});

    const Buffer<int64_t> ids = Buffer(context.device(), IdList{0, 1});
    const Buffer<float> gradient(context.device(), 1);
    const Batch touching{{ids.data(), 1}, {ids.data(), 2}};
    const Batch empty{{}, {ids.data(), 1}};
    for (int i = 0; i <= 10; ++i) {
      step.backward(step.prepare(i % 10 == 0 ? touching : empty).wait(), {gradient.data()}).wait();
      step.update();
    }
    EXPECT_TRUE(close(step.rows(0, RowPart::kWeights).read_all(), {0.99 * 0.904382}, 3e-7));
  }
}

TEST_P(Numbers, ADecayTooSmallForAFloatStillAddsUp) {
  Embeddings embeddings(with_global_decay(one_table(2, 1), 1e-4, 1e-4), alone());
  embeddings.write_table("t", std::vector<float>{1, 1});
  for (int step = 0; step < 300; ++step) take_step(embeddings, {}, 0);
  take_step(embeddings, {{0}}, 0);
  EXPECT_TRUE(close(embeddings.read_table("t"), {1 - 301e-8, 1 - 301e-8}, 5e-8));
}

TEST_P(Numbers, LookupsAndReadsSeePendingDecayAndChangeNoBit) {
  const auto run = [](bool looks) {
    Embeddings embeddings(with_global_decay(one_table(2, 1), 0.1, 0.3), alone());
    embeddings.write_table("t", std::vector<float>{1, 2});
    for (int step = 1; step <= 7; ++step) {
      take_step(embeddings, {{0}}, 1);
      if (!looks) continue;
      EXPECT_TRUE(close(look_up(embeddings, {{1}}), {2 * std::pow(0.97, step)}));
      EXPECT_TRUE(close(embeddings.read_rows("t", IdList{1}), {2 * std::pow(0.97, step)}));
    }
    take_step(embeddings, {{1}}, 1);
    EXPECT_EQ(embeddings.steps(), 8);
    return embeddings.read_table("t");
  };
  EXPECT_EQ(run(true), run(false));
}

}  // namespace
}  // namespace tbe::test
