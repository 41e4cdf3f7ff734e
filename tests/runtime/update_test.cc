// What decides an update beyond its gradient: accumulation, the skip flag, overrides and limits.

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"
#include "worker/model.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Updates);

void accumulate(Embeddings& embeddings, const BagList& bags, const std::vector<float>& gradient,
                bool update = false) {
  embeddings.backward(embeddings.prepare(OwnedBatch(bags).view()), gradient, update);
}

Config with_second_table(Config config) {
  config.tables.push_back(config.tables[0]);
  config.tables[1].name = "u";
  return config;
}

TEST_P(Updates, MicroBatchesAreSummedBeforeTheOptimizerSeesThem) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Embeddings embeddings(one_table(2, 1, sharding, OptimizerType::kAdagrad), comm);
      accumulate(embeddings, {{0, 1}}, {1});
      EXPECT_TRUE(close(embeddings.read_table("t"), {0, 0}, 0));
      accumulate(embeddings, {{0}}, {-1}, true);
      EXPECT_TRUE(close(embeddings.read_table("t"), {0, -1}));
      EXPECT_TRUE(close(embeddings.read_table_state("t"), {0, 4}));
      EXPECT_EQ(embeddings.steps(), 1);
    }
  });
}

TEST_P(Updates, AnInfiniteGradientOnOneRankSkipsTheUpdateOnAllAndDropsWhatHadAccumulated) {
  on_ranks(3, [](const Comm& comm) {
    Config config = with_second_table(one_table(1, 1, Sharding::kTable));
    config.optimizer = {.learning_rate = 1,
                        .weight_decay = 0.5,
                        .weight_decay_mode = DecayMode::kDecoupleGlobal,
                        .max_gradient = 5};
    Embeddings embeddings(config, comm);
    accumulate(embeddings, {{0}, {0}}, {1, 1}, true);
    accumulate(embeddings, {{0}, {0}}, {1, comm->rank() == 2 ? INFINITY : 1});
    accumulate(embeddings, {{0}, {0}}, {1, 1}, true);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-3}, 0));
    EXPECT_EQ(embeddings.steps(), 1);
    EXPECT_EQ(embeddings.skips().count, 1);
    EXPECT_EQ(embeddings.skips().latest,
              R"(the gradient of table "u" on rank 2 was not finite at step 2)");
    accumulate(embeddings, {{0}, {0}}, {1, 1}, true);
    EXPECT_TRUE(close(embeddings.read_table("u"), {-4.5}));
  });
}

TEST_P(Updates, ARunOfSkipsStopsAllRanksOnce) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(1, 1);
    config.runtime.max_skipped_updates = 3;
    Embeddings embeddings(config, comm);
    for (const float gradient : {NAN, NAN, 1.0F, NAN, NAN, NAN})
      take_step(embeddings, {{0}}, comm->rank() == 0 ? 0 : gradient);
    EXPECT_TRUE(fails(ErrorKind::kNumeric, {"3 updates in a row", "rank 1", "step 2"},
                      [&] { take_step(embeddings, {{0}}, 1); }));
    take_step(embeddings, {{0}}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-3}));
  });
}

TEST_P(Updates, WithoutTheCheckANanGoesThroughEvenAClip) {
  Config config = one_table(1, 1);
  config.runtime.check_gradients = false;
  config.optimizer.max_gradient = 1;
  Embeddings embeddings(config, alone());
  take_step(embeddings, {{0}}, NAN);
  EXPECT_TRUE(std::isnan(embeddings.read_table("t")[0]));
  EXPECT_EQ(embeddings.steps(), 1);
}

TEST_P(Updates, ASkippedUpdateLeavesTheDenseModelAloneToo) {
  on_ranks(2, [](const Comm& comm) {
    const Job job{.embeddings = one_table(4, 2), .train = {.batch_size = 2}};
    Context context(job.embeddings, comm);
    Model model(context, job, plan_job(job, context.cluster()));
    const Samples good{2, {1}, {0, 1}, {}, {1}};
    const std::vector<float> before = model.predict(good);
    model.learn({2, {1}, {0, 1}, {}, {comm->rank() == 0 ? 1 : NAN}});
    EXPECT_EQ(model.predict(good), before);
    model.learn(good);
    EXPECT_GT(model.predict(good)[0], before[0]);
  });
}

// On a GPU, the dims of all tables choose the kernel.
TEST_P(Updates, WideRowsGetTheSameValuesBesideAnyOtherTable) {
  const auto train = [&](Config config, int64_t dim_beside) {
    const int64_t dim = config.tables[0].dim;
    config = with_second_table(config);
    config.tables[1].dim = dim_beside;
    Embeddings embeddings(config, alone());
    std::vector<float> gradient;
    for (int64_t i = 0; i < 2 * (dim + dim_beside); ++i) {
      const auto [sample, column] = std::div(i, dim + dim_beside);
      gradient.push_back(static_cast<float>(1 + sample + column % 5));
    }
    accumulate(embeddings, {{0, 1}, IdList(70, 1), {0}, {2}}, gradient, true);
    return embeddings.read_table("t");
  };
  for (const OptimizerType type : {OptimizerType::kRowwiseAdagrad, OptimizerType::kAdam}) {
    for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
      Config config = one_table(3, 68, Sharding::kTable, type);
      config.tables[0].precision = precision;
      const std::vector<float> beside_a_wide_one = train(config, 128);
      EXPECT_EQ(std::ranges::count(beside_a_wide_one, 0.0F), 68);
      EXPECT_EQ(train(config, 4), beside_a_wide_one);
      EXPECT_EQ(train(config, 3), beside_a_wide_one);
    }
  }
}

TEST_P(Updates, GradientsAreScaledThenClippedThenSummed) {
  Config config = one_table(1, 3);
  config.optimizer.gradient_scale = 0.5;
  config.optimizer.max_gradient = 1;
  Embeddings embeddings(config, alone());
  accumulate(embeddings, {{0, 0}}, {1.5, 6, -6}, true);
  EXPECT_TRUE(close(embeddings.read_table("t"), {-1.5, -2, 2}));
}

TEST_P(Updates, ATableAtRateZeroKeepsItsWeightsAndStateUntilItIsThawed) {
  Config config = with_second_table(one_table(1, 1, Sharding::kRow, OptimizerType::kAdagrad));
  config.tables[1].optimizer.learning_rate = 0;
  Embeddings embeddings(config, alone());
  embeddings.set_hyperparameters({.learning_rate = 2});
  accumulate(embeddings, {{0}, {0}}, {3, 3}, true);
  EXPECT_TRUE(close(look_up(embeddings, {{0}, {0}}, 2), {-2, 0}));
  embeddings.set_hyperparameters("u", {.learning_rate = 0.5});
  accumulate(embeddings, {{0}, {0}}, {4, 4}, true);
  EXPECT_TRUE(close(look_up(embeddings, {{0}, {0}}, 2), {-3.6, -0.5}));
}

TEST_P(Updates, HyperparametersWithoutEffectGetAWarning) {
  Config config = one_table(1, 1);
  config.optimizer.decay_untouched = false;
  Embeddings embeddings(config, alone());
  embeddings.set_hyperparameters("t", {.momentum = 0.5});
  ASSERT_GE(embeddings.warnings().size(), 2);
  EXPECT_TRUE(embeddings.warnings()[0].starts_with("optimizer.decay_untouched has no effect"));
  EXPECT_TRUE(embeddings.warnings()[1].starts_with("tables.t.momentum has no effect"));
}

TEST_P(Updates, OnlyAnUpdatedRowIsBroughtWithinMaxNorm) {
  Config config = one_table(2, 2);
  config.optimizer.max_norm = 1;
  Embeddings embeddings(config, alone());
  embeddings.write_table("t", std::vector<float>{4, 5, 4, 5});
  take_step(embeddings, {{0}}, 1);
  EXPECT_TRUE(close(embeddings.read_table("t"), {0.6, 0.8, 4, 5}));
}

TEST_P(Updates, TheTrustRatioIsOneWhereANormIsZero) {
  for (const OptimizerType type :
       {OptimizerType::kLamb, OptimizerType::kPartialRowwiseLamb, OptimizerType::kLarsSgd}) {
    Embeddings embeddings(one_table(2, 1, Sharding::kRow, type), alone());
    embeddings.write_table("t", std::vector<float>{0, 7});
    accumulate(embeddings, {{0}, {1}}, {1, 0}, true);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-1, 7}));
  }
}

// Row 0 is updated at steps 2 and 6, and row 1 never.
TEST_P(Updates, GlobalDecayHasFbgemmsVariants) {
  const auto after_six_steps = [](OptimizerConfig optimizer) {
    optimizer.learning_rate = 1;
    optimizer.weight_decay = 0.5;
    optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
    Config config = one_table(2, 1);
    config.optimizer = optimizer;
    Embeddings embeddings(config, alone());
    embeddings.write_table("t", std::vector<float>{64, 64});
    for (int step = 1; step <= 6; ++step)
      take_step(embeddings, step % 4 == 2 ? BagList{{0}} : BagList{}, 0);
    return embeddings.read_table("t");
  };
  EXPECT_TRUE(close(after_six_steps({}), {1, 1}));
  EXPECT_TRUE(close(after_six_steps({.decay_start_step = 5}), {8, 16}));
  EXPECT_TRUE(close(after_six_steps({.decay_lower_bound = 0.25}), {2, 16}));
  EXPECT_TRUE(close(after_six_steps({.decay_untouched = false}), {2, 64}));
}

TEST_P(Updates, StateThatIsWrittenIsWhatTheNextUpdateUses) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(3, 2, Sharding::kRow, OptimizerType::kRowwiseAdagrad), comm);
    embeddings.write_table_state("t", std::vector<float>{5, 12, 0});
    embeddings.write_state("t", IdList{2}, std::vector<float>{60});
    take_step(embeddings, {{0, 1, 2}}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-2 / 3.0, -2 / 3.0, -0.5, -0.5, -0.25, -0.25}));
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"needs 3 x 1"}, [&] { embeddings.write_table_state("t", {}); }));
  });
}

// The CPU sorts the larger table's ids, and adds the tiny one's gradients up in place.
TEST_P(Updates, TheSizeOfATableChangesNoBit) {
  BagList bags(6000);
  for (int64_t b = 0; b < std::ssize(bags); ++b) {
    for (int64_t i = 0; i < b % 5; ++i) bags[b].push_back((b * b + 7 * i) % 45 * 2);
  }
  for (const int64_t dim : {3, 16, 70}) {
    const auto trained = [&](int64_t rows, int64_t threads) {
      Config config = one_table(rows, dim, Sharding::kTable, OptimizerType::kAdam);
      config.tables[0].pooling = Pooling::kMean;
      config.tables[0].init_range = 1;
      config.runtime.threads = threads;
      Embeddings embeddings(config, alone());
      std::vector<float> output(bags.size() * dim);
      for (const BagList& batch : {bags, BagList(bags.size(), {1})})
        embeddings.backward(embeddings.forward(OwnedBatch(batch).view(), output), output);
      std::vector table = embeddings.read_table("t");
      table.resize(100 * dim);
      return table;
    };
    const std::vector sorted = trained(5000, 1);
    EXPECT_EQ(trained(100, 1), sorted);
    EXPECT_EQ(trained(100, 3), sorted);
  }
}

}  // namespace
}  // namespace tbe::test
