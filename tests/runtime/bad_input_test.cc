// What one rank gets wrong, all ranks are told, and they can go on.

#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(BadInput);

BagList bad_on_rank_one(const Comm& comm) {
  return comm->rank() == 1 ? BagList{{1, 10}, {-1, (int64_t{1} << 32) + 3}} : BagList{{2}};
}

TEST_P(BadInput, BadIdsFailEveryRankByNameAndChangeNothing) {
  on_ranks(3, [](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Config config = one_table(10, 1, sharding);
      config.tables[0].features = {"clicked"};
      Embeddings embeddings(config, comm);
      EXPECT_TRUE(fails(ErrorKind::kInput,
                        {"rank 1", "id 10 in sample 0", "id -1 in sample 1",
                         "id 4294967299 in sample 1", R"(feature "clicked")", R"(table "t")"},
                        [&] { take_step(embeddings, bad_on_rank_one(comm), 1); }));
      EXPECT_EQ(embeddings.steps(), 0);
      take_step(embeddings, {{9}}, 1);
      EXPECT_TRUE(close(embeddings.read_table("t"), {0, 0, 0, 0, 0, 0, 0, 0, 0, -3}, 0));
    }
  });
}

TEST_P(BadInput, BadIdsAreCountedAndSkippedOrSentToRowZero) {
  on_ranks(2, [](const Comm& comm) {
    for (const BadIds mode : {BadIds::kSkip, BadIds::kRow0}) {
      Config config = one_table(10, 1);
      config.runtime.bad_ids = mode;
      Embeddings embeddings(config, comm);
      take_step(embeddings, bad_on_rank_one(comm), 1);
      EXPECT_EQ(embeddings.bad_ids(), comm->rank() == 1 ? 3 : 0);
      EXPECT_TRUE(close(embeddings.read_table("t"),
                        {mode == BadIds::kSkip ? 0.0 : -3, -1, -1, 0, 0, 0, 0, 0, 0, 0}, 0));
    }
  });
}

TEST_P(BadInput, MalformedOffsetsFailEveryRank) {
  const std::vector<std::pair<IdList, std::string>> cases = {
      {{1, 2, 3}, "offsets[0] is 1"},
      {{0, 4, 3}, "offsets[2] is 3"},
      {{0, -5, 3}, "offsets[1] is -5"},
      {{0, 1, 2}, "the last offset is 2, but there are 3 ids"},
      {{0, 1, int64_t{1} << 40}, "the last offset"},
      {{0, INT64_MAX, 3}, "offsets[2]"},
      {{0, INT64_MIN, 3}, "offsets[1]"},
      {{0}, "the last offset is 0"},
      {{0, 3}, "offsets has 2 entries"},
      {{}, "offsets has 0 entries"}};
  on_ranks(2, [&](const Comm& comm) {
    for (const Sharding sharding : kEveryKind) {
      Config config = one_table(10, 1, sharding);
      config.tables[0].features = {"a", "b"};
      Embeddings embeddings(config, comm);
      for (const auto& [offsets, message] : cases) {
        OwnedBatch batch({{1}, {2, 3}});
        if (comm->rank() == 1) batch.offsets = offsets;
        const auto call = [&] { embeddings.prepare(batch.view()); };
        EXPECT_TRUE(fails(ErrorKind::kInput, {"rank 1", message}, call));
      }
    }
  });
}

TEST_P(BadInput, AGradientOfTheWrongSizeLeavesTheTicketUsable) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(1, 2), comm);
    Ticket ticket = embeddings.prepare(OwnedBatch(BagList{{0}}).view());
    const auto backward = [&](size_t size) {
      embeddings.backward(std::move(ticket), std::vector<float>(size, 1));
    };
    EXPECT_TRUE(fails(ErrorKind::kInput, {"the gradient has 3 values", "rank 1"},
                      [&] { backward(2 + comm->rank()); }));
    backward(2);
    EXPECT_TRUE(fails(ErrorKind::kInput, {"spent"}, [&] { backward(2); }));
    EXPECT_TRUE(close(embeddings.read_table("t"), {-2, -2}));
  });
}

TEST_P(BadInput, RanksInDifferentCallsOrOnDifferentTicketsAreTold) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(4, 1), comm);
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"rank 1 called read_table", "rank 0 called forward"},
              [&] { comm->rank() == 0 ? look_up(embeddings, {}) : embeddings.read_table("t"); }));
    const std::array tickets = {embeddings.prepare(OwnedBatch().view()),
                                embeddings.prepare(OwnedBatch().view())};
    EXPECT_TRUE(fails(ErrorKind::kInput, {"another ticket"},
                      [&] { embeddings.forward(tickets[comm->rank()], {}); }));
  });
}

TEST_P(BadInput, ReadsAndWritesCheckTheirTableAndRows) {
  Embeddings embeddings(one_table(4, 2), alone());
  EXPECT_TRUE(fails(ErrorKind::kInput, {R"(no table "u")"}, [&] { embeddings.read_table("u"); }));
  EXPECT_TRUE(
      fails(ErrorKind::kInput, {"id 4", "4 rows"}, [&] { embeddings.read_rows("t", IdList{4}); }));
  const std::vector<float> three(3);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"needs 1 x 2"},
                    [&] { embeddings.write_rows("t", IdList{0}, three); }));
  EXPECT_TRUE(
      fails(ErrorKind::kInput, {"needs 4 x 2"}, [&] { embeddings.write_table("t", three); }));
}

TEST_P(BadInput, RanksThatDisagreeFailAtStartUpWithTheKeyAndTheRank) {
  on_ranks(3, [](const Comm& comm) {
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"rank 1 has tables.t.dim = 16", "tables.t.dim = 8"},
                      [&] { Embeddings(one_table(10, comm->rank() == 1 ? 16 : 8), comm); }));
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"tables.t.rows must be at least 1", "rank 2"},
                      [&] { Embeddings(one_table(comm->rank() == 2 ? 0 : 10, 8), comm); }));
  });
}

TEST_P(BadInput, HyperparametersThatAreBadOrDifferAreRefusedAndTheOldOnesStay) {
  on_ranks(2, [](const Comm& comm) {
    Embeddings embeddings(one_table(1, 1), comm);
    const auto refused = [&](const Hyperparameters& change, const std::string& part) {
      return fails(ErrorKind::kConfig, {part}, [&] { embeddings.set_hyperparameters(change); });
    };
    EXPECT_TRUE(refused({.weight_decay = 1}, "must be below 1"));
    EXPECT_TRUE(refused({.learning_rate = NAN}, "learning_rate"));
    EXPECT_TRUE(refused({.learning_rate = 0.1 + comm->rank()}, "disagree"));
    take_step(embeddings, {{0}}, 1);
    EXPECT_TRUE(close(embeddings.read_table("t"), {-2}));
  });
}

TEST_P(BadInput, APlanThatCannotFitFailsEveryRankBeforeAllocating) {
  on_ranks(2, [](const Comm& comm) {
    EXPECT_TRUE(fails(ErrorKind::kPlan, {R"(table "t" does not fit)"},
                      [&] { Embeddings(one_table(int64_t{1} << 32, 1 << 16), comm); }));
  });
}

}  // namespace
}  // namespace tbe::test
