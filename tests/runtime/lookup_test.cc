// Per-sample weights and their gradient, sequences, and ids of 32 bits.

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Lookups);

using Floats = std::vector<float>;

TEST_P(Lookups, AWeightedMeanDividesByTheLengthAndItsWeightsGetTheTrueDerivative) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Config config = one_table(2, 1, sharding);
      config.tables[0].pooling = Pooling::kMean;
      config.tables[0].features = {"a", "b"};
      config.optimizer.weight_decay = 0.5;
      config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
      Embeddings embeddings(config, comm);
      embeddings.write_table("t", Floats{4, 12});
      take_step(embeddings, {}, 0);  // the rows now owe half

      const OwnedBatch batch({{1, 0}, {0}});
      Floats output(2);
      Floats of_weights(3, NAN);
      Ticket ticket = embeddings.forward(
          {batch.indices, batch.offsets, Floats{3, 5, 7}, std::vector{1, 0}}, output);
      embeddings.backward(std::move(ticket), Floats{2, 1}, of_weights);
      EXPECT_TRUE(close(output, {14, 14}));
      EXPECT_TRUE(close(of_weights, {6, 2, 0}));
      EXPECT_TRUE(close(embeddings.read_table("t"), {1 - 2 * (5 + 7), 3 - 2 * 3}));
    }
  });
}

TEST_P(Lookups, TheWeightsGradientIsRefusedAfterAnotherUpdateOrWithoutWeights) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(2, 1), comm);
    const OwnedBatch batch(BagList{{1}});
    Floats one = {1};
    Ticket ticket = embeddings.forward({batch.indices, batch.offsets, Floats{2}}, one);
    const auto backward = [&] { embeddings.backward(std::move(ticket), Floats{1}, one); };
    take_step(embeddings, {{1}}, 1);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"an update or a write"}, backward));
    embeddings.forward(ticket, one);
    embeddings.write_rows("t", IdList{0}, Floats{5});
    EXPECT_TRUE(fails(ErrorKind::kInput, {"an update or a write"}, backward));
    embeddings.forward(ticket, one);
    backward();
    EXPECT_TRUE(close(one, {-2}));

    ticket = embeddings.prepare({batch.indices, batch.offsets, Floats(comm->rank(), 1)});
    EXPECT_TRUE(fails(ErrorKind::kInput, {"had no weights", "rank 0"}, backward));
    EXPECT_TRUE(fails(ErrorKind::kInput, {"weights has 2 values"},
                      [&] { embeddings.prepare({batch.indices, batch.offsets, Floats(2)}); }));
  });
}

TEST_P(Lookups, AWeightThatIsNotFiniteSkipsTheUpdateThoughTheGradientIsZero) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(2, 1), comm);
    for (const float weight : {comm->rank() == 1 ? NAN : 1, 1.0F}) {
      embeddings.backward(embeddings.prepare({IdList{0, 1}, IdList{0, 2}, Floats{1, weight}}),
                          Floats{0});
    }
    EXPECT_TRUE(close(embeddings.read_table("t"), {0, 0}));
    EXPECT_EQ(embeddings.skips().count, 1);
  });
}

TEST_P(Lookups, WithoutPoolingEachIdHasARowOfTheOutputEvenIfSkipped) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Config config = one_table(3, 1, sharding);
      config.tables[0].pooling = Pooling::kNone;
      config.runtime.bad_ids = BadIds::kSkip;
      Embeddings embeddings(config, comm);
      embeddings.write_table("t", Floats{10, 20, 30});
      Floats output(4, NAN);
      Ticket ticket = embeddings.forward(OwnedBatch({{2, 9, 1}, {}, {2}}).view(), output);
      embeddings.backward(std::move(ticket), Floats{1, 2, 3, 4});
      EXPECT_TRUE(close(output, {30, 0, 20, 30}));
      EXPECT_TRUE(close(embeddings.read_table("t"), {10, 14, 20}));
    }
  });
}

TEST_P(Lookups, PooledAndUnpooledTablesGiveAMatrixForEachFeature) {
  Config config = one_table(2, 1);
  config.tables.push_back({.name = "u", .rows = 2, .dim = 2, .pooling = Pooling::kNone});
  Embeddings embeddings(config, alone());
  embeddings.write_table("t", Floats{1, 2});
  embeddings.write_table("u", Floats{3, 4, 5, 6});
  const OwnedBatch bags({{0, 1}, {}, {1, 0}, {1}});
  Floats output(7);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"has 7 values, and needs 8"},
                    [&] { embeddings.lookup(bags.view(), output); }));
  output.resize(8);
  EXPECT_EQ(embeddings.forward(bags.view(), output).feature_rows(), (IdList{2, 3}));
  EXPECT_EQ(output, (Floats{3, 0, 5, 6, 3, 4, 5, 6}));
}

TEST_P(Lookups, IdsOf32BitsKeepTheirSign) {
  Embeddings embeddings(one_table(3, 1), alone());
  embeddings.write_table("t", Floats{1, 2, 4});
  Floats output(1);
  embeddings.lookup({std::vector{2, 0}, std::vector{0, 2}}, output);
  EXPECT_TRUE(close(output, {5}));
  EXPECT_TRUE(fails(ErrorKind::kInput, {"id -1 in sample 0"},
                    [&] { embeddings.lookup({std::vector{-1}, std::vector{0, 1}}, output); }));
}

}  // namespace
}  // namespace tbe::test
