// Small steps whose results can be worked out on paper.

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(Steps);

TEST_P(Steps, ARankWithoutSamplesStillServesAndUpdatesItsRows) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(4, 1), comm);
    embeddings.write_table("t", std::vector<float>{1, 2, 3, 4});
    if (comm->rank() == 0) {
      EXPECT_TRUE(close(take_step(embeddings, {}, 1), {}));
    } else {
      EXPECT_TRUE(close(take_step(embeddings, {{2}}, 1), {3}));
    }
    take_step(embeddings, {}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {1, 2, 2, 4}));
    EXPECT_EQ(embeddings.steps(), 2);
  });
}

TEST_P(Steps, EmptyBagsAreExactlyZeroAndGiveNoGradient) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
        Config config = one_table(3, 1, sharding);
        config.tables[0].pooling = pooling;
        const double share = pooling == Pooling::kSum ? 1 : 0.5;
        Embeddings embeddings(config, comm);
        embeddings.write_table("t", std::vector<float>{5, 6, 8});
        EXPECT_TRUE(close(take_step(embeddings, {{}, {1, 2}, {}}, 1), {0, 14 * share, 0}, 0));
        EXPECT_TRUE(close(take_step(embeddings, {{}, {}, {}}, 1), {0, 0, 0}, 0));
        EXPECT_TRUE(close(embeddings.read_table("t"), {5, 6 - 2 * share, 8 - 2 * share}, 0));
      }
    }
  });
}

TEST_P(Steps, AMeanDividesByTheWholeBagWhereverItsRowsLive) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(4, 1);
    config.tables[0].pooling = Pooling::kMean;
    Embeddings embeddings(config, comm);
    embeddings.write_table("t", std::vector<float>{1, 2, 3, 6});
    const BagList bags = comm->rank() == 0 ? BagList{{0, 1, 3}} : BagList{};
    EXPECT_TRUE(close(take_step(embeddings, bags, 3), std::vector<double>(bags.size(), 3)));
    EXPECT_TRUE(close(embeddings.read_table("t"), {0, 1, 3, 5}));
  });
}

TEST_P(Steps, TheUpdateDoesNotShrinkWithTheNumberOfRanks) {
  for (const int ranks : {1, 2, 4}) {
    on_ranks(ranks, [](const Comm& comm) {
      Embeddings embeddings(one_table(comm->size(), 1), comm);
      take_step(embeddings, {{(comm->rank() + 1) % comm->size()}}, 0.5);
      EXPECT_TRUE(close(embeddings.read_table("t"), std::vector(comm->size(), -0.5), 0));
    });
  }
}

TEST_P(Steps, ARepeatedIdGetsOneUpdateFromOneRankOrFromTwo) {
  for (const int ranks : {1, 2}) {
    on_ranks(ranks, [](const Comm& comm) {
      Embeddings embeddings(one_table(10, 1, Sharding::kRow, OptimizerType::kAdagrad), comm);
      take_step(embeddings, {IdList(2 / comm->size(), 7)}, 1);
      EXPECT_TRUE(close(embeddings.read_state("t", IdList{7}), {4}));
      EXPECT_TRUE(close(embeddings.read_rows("t", IdList{7}), {-1}));
    });
  }
}

TEST_P(Steps, FeaturesThatShareATableGiveOneUpdate) {
  Config config = one_table(10, 1, Sharding::kTable, OptimizerType::kAdagrad);
  config.tables[0].features = {"a", "b"};
  Embeddings embeddings(config, alone());
  embeddings.backward(embeddings.prepare(OwnedBatch({{5}, {5}}).view()), std::vector<float>{1, 3});
  EXPECT_TRUE(close(embeddings.read_state("t", IdList{5}), {16}));
  EXPECT_TRUE(close(embeddings.read_rows("t", IdList{5}), {-1}));
}

TEST_P(Steps, OddDimsHaveNoPaddingInOutputsOrInTheRowWiseMean) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(3, 1, Sharding::kRow, OptimizerType::kRowwiseAdagrad);
    std::vector<double> expected = {-1};
    for (const int64_t dim : {3, 5, 17, 130}) {
      config.tables.push_back(
          {.name = std::to_string(dim), .rows = 3, .dim = dim, .init_range = 0});
      expected.insert(expected.end(), dim, -1);
    }
    Embeddings embeddings(config, comm);
    const BagList bags(5, {1});
    embeddings.backward(embeddings.prepare(OwnedBatch(bags).view()), std::vector<float>(156, 1.5));
    EXPECT_TRUE(close(look_up(embeddings, bags, 5), expected));
    EXPECT_TRUE(close(look_up(embeddings, BagList(5, {0, 2}), 5), std::vector<double>(156), 0));
    for (const TableConfig& table : config.tables) {
      EXPECT_TRUE(close(embeddings.read_state(table.name, IdList{0, 1, 2}), {0, 9, 0}));
    }
  });
}

TEST_P(Steps, OneRankMayOwnAllIdsWhileAnotherHasNoSamples) {
  on_ranks(4, [](const Comm& comm) {
    Embeddings embeddings(one_table(9, 1), comm);
    take_step(embeddings, comm->rank() == 3 ? BagList{} : BagList{{0, 4}, {8, 4}}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-3, 0, 0, 0, -6, 0, 0, 0, -3}));
  });
}

TEST_P(Steps, EachOfSeveralTicketsUpdatesTheRowsAsTheyThenAre) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(6, 1), comm);
    std::vector<Ticket> tickets(6);
    for (int64_t i = 0; i < 6; ++i) tickets[i] = embeddings.prepare(OwnedBatch({{0, i}}).view());
    for (int64_t i = 5; i > 0; --i) {
      std::vector<float> output(1);
      embeddings.forward(tickets[i], output);
      EXPECT_EQ(output[0], -2 * (5 - i));
      embeddings.backward(std::move(tickets[i]), std::vector<float>{1});
    }
    EXPECT_TRUE(close(embeddings.read_table("t"), {-10, -2, -2, -2, -2, -2}));
  });
}

TEST_P(Steps, ATicketMayOutliveItsEmbeddings) {
  const Ticket ticket = Embeddings(one_table(2, 1), alone()).prepare(OwnedBatch({{0, 1}}).view());
  Embeddings other(one_table(2, 1), alone());
  std::vector<float> output(1);
  EXPECT_TRUE(
      fails(ErrorKind::kInput, {"other Embeddings"}, [&] { other.forward(ticket, output); }));
}

TEST_P(Steps, TheLastMentionOnTheHighestRankWinsAWrite) {
  on_ranks(3, [](const Comm& comm) {
    Embeddings embeddings(one_table(5, 1), comm);
    const auto rank = static_cast<float>(comm->rank());
    embeddings.write_rows("t", IdList{4, comm->rank(), 4},
                          std::vector<float>{-1, 10 + rank, 20 + rank});
    EXPECT_TRUE(close(embeddings.read_table("t"), {10, 11, 12, 0, 22}, 0));
    EXPECT_TRUE(
        close(embeddings.read_rows("t", IdList{4, comm->rank(), 4}), {22, 10 + rank, 22}, 0));
  });
}

}  // namespace
}  // namespace tbe::test
