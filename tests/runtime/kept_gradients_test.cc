// The calls for a program that keeps its gradients until its optimizer steps, and ranges of rows.

#include <array>
#include <numeric>
#include <random>

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(KeptGradients);

Config with_table_u(Config config) {
  config.tables.push_back(config.tables[0]);
  config.tables[1].name = "u";
  return config;
}

// Half of its ids are 0, which makes a hot row.
struct DrawnBatch {
  BagList bags;
  std::vector<float> gradient;

  DrawnBatch(int seed, int64_t samples, int64_t rows, int64_t dim) : bags(2 * samples) {
    std::mt19937 dice(seed);
    for (IdList& bag : bags) {
      bag.resize(dice() % 4);
      for (int64_t& id : bag) id = dice() % 2 == 0 ? 0 : static_cast<int64_t>(dice() % rows);
    }
    for (int64_t i = 0; i < 2 * samples * dim; ++i)
      gradient.push_back(std::uniform_real_distribution<float>(-1, 1)(dice));
  }

  void add_to(std::vector<double>& sums, int64_t table, int64_t dim, double factor) const {
    const int64_t samples = std::ssize(bags) / 2;
    for (int64_t sample = 0; sample < samples; ++sample) {
      for (const int64_t id : bags[table * samples + sample]) {
        for (int64_t c = 0; c < dim; ++c)
          sums[id * dim + c] += factor * gradient[(2 * sample + table) * dim + c];
      }
    }
  }
};

TEST_P(KeptGradients, NormsAndTheUpdateAreOfTheSumOverBatchesAndRanks) {
  struct Case {
    int ranks;
    int64_t rows;
    int64_t dim;
    Sharding sharding;
    std::vector<double> factors;
  };
  for (const Case& c :
       {Case{1, 300, 4, Sharding::kTable, {}}, Case{1, 5, 133, Sharding::kTable, {0.5, 2}},
        Case{2, 300, 7, Sharding::kTable, {}}, Case{2, 40, 6, Sharding::kReplicated, {2, 1}},
        Case{2, 300, 9, Sharding::kColumn, {}}, Case{3, 300, 4, Sharding::kHost, {}},
        Case{3, 9000, 16, Sharding::kRow, {0.25, 0}}}) {
    on_ranks(c.ranks, [&](const Comm& comm) {
      Embeddings embeddings(with_table_u(one_table(c.rows, c.dim, c.sharding)), comm);
      const auto draw = [&](int rank, int number) {
        return DrawnBatch(2 * rank + number, 40 + 30 * number, c.rows, c.dim);
      };
      const std::array batches{draw(comm->rank(), 0), draw(comm->rank(), 1)};
      const std::array tickets{embeddings.prepare(OwnedBatch(batches[0].bags).view()),
                               embeddings.prepare(OwnedBatch(batches[1].bags).view())};
      const std::array gradients{BatchGradient{tickets.data(), batches[0].gradient, c.factors},
                                 BatchGradient{&tickets[1], batches[1].gradient}};
      const std::vector norms = embeddings.gradient_norms(gradients);
      embeddings.update(gradients);
      EXPECT_EQ(embeddings.steps(), 1);
      for (const int64_t table : {0, 1}) {
        std::vector<double> rows(c.rows * c.dim);
        for (int rank = 0; rank < c.ranks; ++rank) {
          draw(rank, 0).add_to(rows, table, c.dim, c.factors.empty() ? -1 : -c.factors[table]);
          draw(rank, 1).add_to(rows, table, c.dim, -1);
        }
        const double norm =
            std::sqrt(std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0));
        EXPECT_NEAR(norms[table], norm, 1e-6 * norm);
        EXPECT_TRUE(close(embeddings.read_table(table == 0 ? "t" : "u"), rows, 1e-5));
      }
    });
  }
}

TEST_P(KeptGradients, NoBitOfANormDependsOnTheThreads) {
  if (GetParam().backend != BackendType::kCpu) GTEST_SKIP() << "a GPU has no such setting";
  const DrawnBatch batch(1, 20000, 50000, 3);
  const auto norms = [&](int threads) {
    Config config = with_table_u(one_table(50000, 3));
    config.runtime.threads = threads;
    Embeddings embeddings(config, alone());
    const Ticket ticket = embeddings.prepare(OwnedBatch(batch.bags).view());
    return embeddings.gradient_norms(std::array{BatchGradient{&ticket, batch.gradient}});
  };
  EXPECT_EQ(norms(1), norms(3));
}

TEST_P(KeptGradients, ANormShowsWhatIsNotFiniteAndLeavesTheNextUpdateAlone) {
  Config config = with_table_u(one_table(1, 1));
  config.optimizer.max_gradient = 1;
  Embeddings embeddings(config, alone());
  const Ticket ticket = embeddings.prepare(OwnedBatch({{0}, {0}}).view());
  const std::vector<float> bad{INFINITY, NAN};
  const std::vector<float> good{3, 1e-20F};
  const std::vector norms = embeddings.gradient_norms(std::array{BatchGradient{&ticket, bad}});
  EXPECT_TRUE(std::isinf(norms[0]) && std::isnan(norms[1]));
  const std::array gradients{BatchGradient{&ticket, good}};
  EXPECT_EQ(embeddings.gradient_norms(gradients)[0], 3);
  embeddings.update(gradients);
  EXPECT_TRUE(close(embeddings.read_table("t"), {-1}));
}

TEST_P(KeptGradients, ATableThatRestsStandsStillAndAnotherMovesItsStateAtARateOfZero) {
  on_ranks(2, [](const Comm& comm) {
    Config config = with_table_u(one_table(1, 1, Sharding::kTable, OptimizerType::kAdagrad));
    config.optimizer.learning_rate = 0;
    Embeddings embeddings(config, comm);
    Ticket ticket = embeddings.prepare(OwnedBatch({{0}, {0}}).view());
    const std::vector<float> gradient{NAN, 1};
    const std::vector<double> factors{0, 1};
    embeddings.update(std::array{BatchGradient{&ticket, gradient, factors}}, std::array{1, 0});
    EXPECT_EQ(embeddings.table_steps(), (std::vector<int64_t>{0, 1}));
    embeddings.backward(std::move(ticket), std::vector<float>{1, 1});
    EXPECT_TRUE(close(embeddings.read_table_state("t"), {0}, 0));
    EXPECT_TRUE(close(embeddings.read_table_state("u"), {4}, 0));
    EXPECT_TRUE(close(embeddings.read_table("u"), {0}, 0));
  });
}

TEST_P(KeptGradients, NoRateThawsAFrozenTable) {
  Config config = with_table_u(one_table(1, 1));
  config.tables[0].frozen = true;
  Embeddings embeddings(config, alone());
  embeddings.set_hyperparameters("t", {.learning_rate = 3});
  Ticket ticket = embeddings.prepare(OwnedBatch({{0}, {0}}).view());
  const std::vector<float> gradient{1, 1};
  embeddings.update(std::array{BatchGradient{&ticket, gradient}});
  embeddings.backward(std::move(ticket), gradient);
  EXPECT_TRUE(close(look_up(embeddings, {{0}, {0}}, 2), {0, -2}, 0));
}

TEST_P(KeptGradients, TheDerivativeByWeightsHasNoScaleInItAndUpdatesNothing) {
  on_ranks(2, [](const Comm& comm) {
    Config config = one_table(2, 1);
    config.optimizer.gradient_scale = 0.125;
    config.optimizer.max_gradient = 0.01;
    Embeddings embeddings(config, comm);
    embeddings.write_table("t", std::vector<float>{2, 5});
    const OwnedBatch batch({{1, 0}});
    std::vector<float> result(2);
    const Ticket ticket = embeddings.prepare({batch.indices, batch.offsets, result});
    embeddings.weight_gradient(ticket, std::vector<float>{3}, result);
    EXPECT_TRUE(close(result, {15, 6}, 0));
    EXPECT_EQ(embeddings.steps(), 0);
  });
}

TEST_P(KeptGradients, RanksThatNameOtherTicketsOrBadArraysAreAllRefused) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(2, 1), comm);
    const std::array tickets{embeddings.prepare(OwnedBatch(BagList{{0}}).view()),
                             embeddings.prepare(OwnedBatch(BagList{{1}}).view())};
    const auto update = [&](size_t ticket, size_t values) {
      const std::vector<float> gradient(values, 1);
      embeddings.update(std::array{BatchGradient{&tickets[ticket], gradient}});
    };
    EXPECT_TRUE(fails(ErrorKind::kInput, {"another ticket"}, [&] { update(comm->rank(), 1); }));
    EXPECT_TRUE(fails(ErrorKind::kInput, {"the gradient"}, [&] { update(0, 1 + comm->rank()); }));
    update(0, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-2, 0}, 0));
  });
}

TEST_P(KeptGradients, InstancesThatShareACommunicatorDoNotAnswerForEachOther) {
  on_ranks(2, [](const Comm& comm) {
    std::array both{Embeddings(one_table(2, 1), comm), Embeddings(one_table(2, 1), comm)};
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"on other tables"}, [&] { look_up(both[comm->rank()], {{0}}); }));
    EXPECT_TRUE(close(look_up(both[1], {{0}}), {0}, 0));
  });
}

TEST_P(KeptGradients, WhatStandsInAnEmptyBagsPlaceSkipsNoUpdate) {
  on_ranks(2, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Embeddings embeddings(with_table_u(one_table(1, 1, sharding)), comm);
      const Ticket ticket = embeddings.prepare(OwnedBatch({{0}, {}, {0}, {0}}).view());
      const std::vector<uint8_t> empty{0, 1, 0, 0};
      for (const std::vector<float>& gradient : {std::vector<float>{1, 2, NAN, 4}, {1, NAN, 3, 4}})
        embeddings.update(std::array{BatchGradient{&ticket, gradient, {}, empty}});
      EXPECT_TRUE(close(look_up(embeddings, {{0}, {0}}, 2), {-2, -12}, 0));
    }
  });
}

TEST_P(KeptGradients, EachRankReadsItsOwnRangeAndWritesAlone) {
  on_ranks(3, [](const Comm& comm) {
    Embeddings embeddings(one_table(7, 1), comm);
    if (comm->rank() != 0)
      embeddings.write_range("t", RowPart::kWeights, 2, std::vector<float>{2, 3, 4, 5});
    const std::vector<std::vector<double>> expected{{}, {0, 2, 0}, {2, 0, 4, 5, 0}};
    const std::vector<double>& own = expected[comm->rank()];
    EXPECT_TRUE(close(embeddings.read_range("t", RowPart::kWeights, comm->rank(), std::ssize(own)),
                      own, 0));
    EXPECT_TRUE(fails(ErrorKind::kInput, {"has 7 rows"},
                      [&] { embeddings.read_range("t", RowPart::kWeights, 5, 3); }));
  });
}

TEST_P(KeptGradients, SavedRowsDecayIfTheyDidWhicheverPartIsWrittenFirst) {
  for (const bool weights_first : {false, true}) {
    Config config = one_table(3, 1);
    config.optimizer.weight_decay = 0.5;
    config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
    config.optimizer.decay_untouched = false;
    Embeddings embeddings(config, alone());
    take_step(embeddings, {{0}}, 0);
    for (const bool weights : {weights_first, !weights_first}) {
      embeddings.write_range("t", weights ? RowPart::kSavedWeights : RowPart::kDecaying, 0,
                             weights ? std::vector<float>{8, 8, 8} : std::vector<float>{0, 1, 0});
    }
    take_step(embeddings, {{}}, 0);
    EXPECT_TRUE(close(embeddings.read_table("t"), {8, 4, 8}));
    EXPECT_TRUE(close(embeddings.read_range("t", RowPart::kDecaying, 0, 3), {0, 1, 0}, 0));
  }
}

}  // namespace
}  // namespace tbe::test
