// Offloaded and cached tables.

#include <deque>
#include <numeric>

#include "diagnostics/selftest/draws.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;
using Counts = std::array<int64_t, 3>;
using enum CacheAlgorithm;

class Placements : public OnTarget {
 protected:
  static Config cached_table(int64_t rows, int64_t lines, CacheAlgorithm algorithm = kLru) {
    Config config = one_table(rows, 1);
    config.tables[0].placement = Placement::kCached;
    config.cache = {algorithm, static_cast<double>(lines) / static_cast<double>(rows)};
    return config;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Placements, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

Counts counts_of(const Embeddings& embeddings) {
  const CacheCounts counts = embeddings.cache_counts("t");
  return {counts.hits, counts.misses, counts.evictions};
}

int64_t misses_in(Embeddings& embeddings, const IdList& bag) {
  const int64_t before = embeddings.cache_counts("t").misses;
  look_up(embeddings, {bag});
  return embeddings.cache_counts("t").misses - before;
}

IdList first_ids(int64_t count) {
  IdList ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// Every output, and at the end every weight and state.
Floats train(const Config& config, const Comm& comm, uint64_t seed, size_t ahead) {
  Embeddings embeddings(config, comm);
  Dice dice(seed * 8 + comm->rank());
  std::deque<std::pair<DrawnInput, Ticket>> queue;
  Floats results;
  for (int step = 0; step < 7; ++step) {
    while (queue.size() <= ahead) {
      DrawnInput input = draw_input(dice, config, dice.pick({0, 3, 9}), false);
      Ticket ticket = embeddings.prepare(input.batch());
      queue.emplace_back(std::move(input), std::move(ticket));
    }
    auto& [input, ticket] = queue.front();
    Floats output(input.gradient.size());
    embeddings.forward(ticket, output);
    embeddings.backward(std::move(ticket), input.gradient, step != 2);
    results.insert(results.end(), output.begin(), output.end());
    queue.pop_front();
  }
  for (const TableConfig& table : config.tables) {
    for (const Floats& part :
         {embeddings.read_table(table.name), embeddings.read_table_state(table.name)})
      results.insert(results.end(), part.begin(), part.end());
  }
  return results;
}

TEST_P(Placements, ChangeNoBitAtAnyDistanceOfThePrefetch) {
  const char* wanted = std::getenv("TBE_SEEDS");
  for (int seed = 0; seed < (wanted == nullptr ? 8 : std::stoi(wanted) / 8); ++seed) {
    on_ranks(1 + seed % 3, [&](const Comm& comm) {
      Dice dice(seed);
      Config config = draw_config(dice, {static_cast<uint64_t>(seed) * 13, runtime()});
      config.runtime.threads = 1 + seed % 2;
      // One whole table at most, so that the planner has no choice.
      for (TableConfig& table : config.tables)
        table.sharding = config.tables.size() == 1 ? Sharding::kTable : Sharding::kRow;
      const auto run = [&](Placement placement, CacheAlgorithm algorithm, size_t ahead) {
        for (TableConfig& table : config.tables) table.placement = placement;
        config.cache = {algorithm, dice.pick({0.02, 0.2, 0.6})};
        return train(config, comm, seed, ahead);
      };
      const Floats resident = run(Placement::kResident, kLru, 0);
      for (const size_t ahead : {0, 1, 2}) {
        EXPECT_TRUE(run(Placement::kOffloaded, kLru, ahead) == resident) << seed;
        EXPECT_TRUE(run(Placement::kCached, kLru, ahead) == resident) << seed << " " << ahead;
        EXPECT_TRUE(run(Placement::kCached, kLfu, ahead) == resident) << seed << " " << ahead;
      }
    });
  }
}

TEST_P(Placements, APrefetchLosesNoUpdateOfTheRowsThatItMoves) {
  const BagList batches = {{0, 1}, {2, 3}, {0, 2}};
  for (const CacheAlgorithm algorithm : {kLru, kLfu}) {
    for (const size_t ahead : {1, 2}) {
      Embeddings embeddings(cached_table(4, 2, algorithm), alone());
      std::vector<Ticket> tickets;
      for (size_t step = 0; step < 3; ++step) {
        while (tickets.size() < std::min<size_t>(3, step + ahead + 1))
          tickets.push_back(embeddings.prepare(OwnedBatch({batches[tickets.size()]}).view()));
        embeddings.backward(std::move(tickets[step]), Floats{1});
      }
      EXPECT_TRUE(close(embeddings.read_table("t"), {-2, -1, -2, -1}));
    }
  }
}

TEST_P(Placements, ABatchLargerThanTheCacheFillsItAndUsesTheRestInPlace) {
  Embeddings embeddings(cached_table(100, 37), alone());
  take_step(embeddings, {first_ids(100), first_ids(100)}, 1);
  EXPECT_EQ(counts_of(embeddings), (Counts{0, 100, 0}));
  EXPECT_TRUE(close(take_step(embeddings, {first_ids(100)}, 1), {-200}));
  EXPECT_EQ(counts_of(embeddings), (Counts{37, 163, 0}));
  EXPECT_EQ(embeddings.read_table("t"), Floats(100, -3));
}

TEST_P(Placements, ACacheOfAllRowsNeverEvicts) {
  Embeddings embeddings(cached_table(53, 53), alone());
  for (int round = 0; round < 2; ++round) {
    look_up(embeddings, {first_ids(5)});
    embeddings.reset_cache();
    for (int64_t row = 0; row < 53; ++row) look_up(embeddings, {{row}});
    EXPECT_EQ(misses_in(embeddings, first_ids(53)), 0);
  }
  EXPECT_EQ(embeddings.cache_counts("t").evictions, 0);
}

TEST_P(Placements, LruKeepsTheRecentRowAndLfuTheFrequentOneEvenAfterItsEviction) {
  for (const CacheAlgorithm algorithm : {kLru, kLfu}) {
    Embeddings embeddings(cached_table(9, 2, algorithm), alone());
    for (const IdList& bag : BagList{{0}, {0}, {0}, {3, 4}, {0}, {1}, {1}, {2}})
      look_up(embeddings, {bag});
    EXPECT_EQ(counts_of(embeddings), (Counts{3, 6, 4}));
    EXPECT_EQ(misses_in(embeddings, {algorithm == kLru ? 1 : 0, 2}), 0);
  }
}

TEST_P(Placements, ALineIsPinnedUntilTheLastTicketThatUsesItEnds) {
  Embeddings embeddings(cached_table(9, 1), alone());
  const OwnedBatch batch(BagList{{0}});
  Ticket first = embeddings.prepare(batch.view());
  Ticket second = embeddings.prepare(batch.view());
  second = {};
  for (int i = 0; i < 40; ++i) look_up(embeddings, {{1 + i % 8}});
  Ticket third = embeddings.prepare(batch.view());
  embeddings.backward(std::move(first), Floats{1});
  look_up(embeddings, {{1}});
  EXPECT_EQ(counts_of(embeddings), (Counts{2, 42, 0}));

  third = {};
  // These take the places of the three among the holders, but not their lines.
  const std::array others = {embeddings.prepare(OwnedBatch(BagList(1)).view()),
                             embeddings.prepare(OwnedBatch(BagList(1)).view())};
  look_up(embeddings, {{1}});
  EXPECT_EQ(counts_of(embeddings), (Counts{2, 43, 1}));
  EXPECT_TRUE(close(embeddings.read_rows("t", IdList{0}), {-1}));
}

TEST_P(Placements, MoreTicketsThanHoldersAreStillRight) {
  Embeddings embeddings(cached_table(50, 40), alone());
  std::vector<Ticket> tickets(100);
  for (int64_t i = 0; i < 100; ++i)
    tickets[i] = embeddings.prepare(OwnedBatch(BagList{{i % 50}}).view());
  for (Ticket& ticket : tickets) embeddings.backward(std::move(ticket), Floats{1});
  EXPECT_EQ(embeddings.read_table("t"), Floats(50, -2));
}

TEST_P(Placements, FlushKeepsTheLinesAndResetLosesNoWeightStateOrStamp) {
  on_ranks(2, [](const Comm& comm) {
    Config config = cached_table(4, 4);
    config.optimizer = {.type = OptimizerType::kAdagrad,
                        .learning_rate = 1,
                        .weight_decay = 0.5,
                        .weight_decay_mode = DecayMode::kDecoupleGlobal};
    Embeddings embeddings(config, comm);
    take_step(embeddings, {{0, 1, 2}}, 1);
    embeddings.flush();
    EXPECT_EQ(misses_in(embeddings, {0, 1, 2}), 0);
    embeddings.write_rows("t", IdList{1}, Floats{8});
    embeddings.write_state("t", IdList{2}, Floats{9});
    Ticket ticket = embeddings.prepare(OwnedBatch(BagList{{3}}).view());
    embeddings.reset_cache();
    embeddings.backward(std::move(ticket), Floats{1});
    EXPECT_TRUE(close(embeddings.read_table("t"), {-0.5, 4, -0.5, -1}));
    EXPECT_TRUE(close(embeddings.read_table_state("t"), {4, 4, 9, 4}));
    EXPECT_EQ(misses_in(embeddings, first_ids(4)), 2);
  });
}

TEST_P(Placements, AViewShowsSettledRowsAndTakesWrites) {
  on_ranks(2, [](const Comm& comm) {
    for (const Precision precision : {Precision::kFp32, Precision::kBf16, Precision::kInt8}) {
      Config config = cached_table(4, 4);
      config.tables[0].precision = precision;
      config.optimizer = {
          .learning_rate = 1, .weight_decay = 0.5, .weight_decay_mode = DecayMode::kDecoupleGlobal};
      Embeddings embeddings(config, comm);
      take_step(embeddings, {{0, 1, 2, 3}}, -4);
      take_step(embeddings, {}, 0);
      const ShardView view = embeddings.view("t");
      EXPECT_TRUE(close(look_up(embeddings, {{0}, {3}}), {4, 4}));
      if (precision != Precision::kFp32) continue;
      embeddings.reset_cache();
      EXPECT_EQ((IdList{view.rows, view.first_row, view.row_step, view.on_gpu}),
                (IdList{2, comm->rank(), 2, 0}));
      float& second =
          *reinterpret_cast<float*>(static_cast<char*>(view.weights) + view.weights_stride);
      EXPECT_EQ(second, 4);
      second = 7;
      EXPECT_TRUE(close(embeddings.read_table("t"), {4, 4, 7, 7}));
    }
  });
}

TEST_P(Placements, TooSmallASlowTierIsRefusedOnEveryRank) {
  on_ranks(2, [](const Comm& comm) {
    Config config = cached_table(1000, 10);
    config.runtime.offload_budget = comm->rank() == 1 ? 1000 : 0;
    EXPECT_TRUE(fails(ErrorKind::kPlan, {R"(table "t")", "runtime.offload_budget"},
                      [&] { Embeddings(config, comm); }));
  });
}

}  // namespace
}  // namespace tbe::test
