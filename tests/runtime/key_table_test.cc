// The rules of key tables, case by case.

#include <array>

#include "kernels/key_map.h"
#include "tests/support/checks.h"
#include "tests/support/keys.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(KeyTables);

TEST_P(KeyTables, AnUnseenKeyReadsAsZerosAndCountsInAMean) {
  Config config = with_keys(one_table(1, 1), 4);
  config.tables[0].pooling = Pooling::kMean;
  Embeddings e(config, alone());
  EXPECT_TRUE(close(take_step(e, {{1}, {2}}, -3), {0, 0}, 0));
  EXPECT_TRUE(close(look_up(e, {{99}, {1, 99, 98}, {2}}), {0, 1, 3}));
  EXPECT_EQ(e.keys("t"), (IdList{1, 2}));
  const KeyCounts counts = e.key_counts("t");
  EXPECT_EQ(std::pair(counts.lookups, counts.missed), (std::pair<int64_t, int64_t>(7, 5)));
}

TEST_P(KeyTables, NewKeysThatFindNoRoomAreDroppedAndCounted) {
  on_ranks(2, [&](const Comm& comm) {
    Embeddings e(with_keys(one_table(1, 1), 4), comm);
    train_keys(e, {1, 2});
    BagList bags;
    for (int64_t key = 10; key < 16 && e.rank() == 0; ++key) bags.emplace_back(key, key);
    take_step(e, bags, -1);
    const IdList keys = e.keys("t");
    EXPECT_EQ(keys.size(), 4);
    EXPECT_TRUE(close(e.read_table("t"), {keys.begin(), keys.end()}, 0));
    const KeyCounts counts = e.key_counts("t");
    EXPECT_EQ((IdList{counts.made, counts.evicted, counts.dropped}), (IdList{6, 2, 2}));
    if (e.rank() != e.shards("t").ranks[0]) return;
    EXPECT_EQ(figure(e, "tbe_keys"), 4);
    EXPECT_EQ(figure(e, "tbe_keys_dropped_total"), 2);
    EXPECT_EQ(figure(e, "tbe_table_updated_rows_total"), 6);
  });
}

// The hash of -1 is 0, as that of an empty entry is.
TEST_P(KeyTables, NoKeyIsReserved) {
  on_ranks(3, [&](const Comm& comm) {
    Embeddings e(with_keys(one_table(1, 1), 0), comm);
    const IdList keys = {INT64_MIN, -1, 0, key_of_hash(1), key_of_hash(~uint64_t{0}), INT64_MAX};
    BagList bags;
    for (const int64_t key : keys) bags.emplace_back(bags.size() + 1, key);
    take_step(e, bags, -1);
    EXPECT_TRUE(close(e.read_rows("t", keys), {3, 6, 9, 12, 15, 18}, 0));
    EXPECT_EQ(e.key_counts("t").held, 6);
  });
}

TEST_P(KeyTables, AdmissionCountsEveryUseOnEveryRankEvenUnderDeduplication) {
  on_ranks(2, [&](const Comm& comm) {
    Config config = with_keys(one_table(1, 1), 0);
    config.tables[0].min_count = 3;
    config.runtime.deduplicate_ids = true;
    Embeddings e(config, comm);
    take_step(e, e.rank() == 0 ? BagList{{5}, {5}, {6}} : BagList{{5}, {6}}, -1);
    EXPECT_EQ(e.keys("t"), IdList{5});
    train_keys(e, {6});
    // The gradients of its first two uses were dropped.
    EXPECT_TRUE(close(e.read_rows("t", IdList{5, 6}), {3, -1}, 0));
  });
}

TEST_P(KeyTables, AKeyThatTakesAnothersSlotStartsWithNoState) {
  Config config = with_keys(one_table(1, 4, Sharding::kTable, OptimizerType::kAdam), 1);
  config.tables[0].init_range = 1;
  Embeddings used(config, alone());
  Embeddings fresh(config, alone());
  take_step(used, {{1}}, 100);
  take_step(fresh, {{}}, 0);
  for (Embeddings* e : {&used, &fresh}) take_step(*e, {{2}}, 1);
  EXPECT_EQ(used.keys("t"), IdList{2});
  EXPECT_EQ(used.read_table_state("t"), fresh.read_table_state("t"));
  EXPECT_EQ(used.read_table("t"), fresh.read_table("t"));
}

TEST_P(KeyTables, ItTrainsToTheBitsOfAPlainTable) {
  for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
    Config config = one_table(50, 12, Sharding::kTable, OptimizerType::kRowwiseAdagrad);
    config.tables[0].init_range = 1;
    config.tables[0].precision = precision;
    Embeddings plain(config, alone());
    Embeddings keyed(with_keys(config, 0), alone());
    BagList bags;
    // The hottest row has windows of two levels on a GPU.
    for (int64_t b = 0; b < 3000; ++b) bags.push_back({b % 2 == 0 ? 7 : b * b % 50, b % 50});
    std::vector<float> gradient(bags.size() * 12);
    for (int64_t i = 0; i < std::ssize(gradient); ++i) gradient[i] = random_weight(1, i, 1);
    for (Embeddings* e : {&plain, &keyed, &plain, &keyed})
      e->backward(e->prepare(OwnedBatch(bags).view()), gradient);
    EXPECT_EQ(keyed.read_table("t"), plain.read_table("t"));
  }
}

TEST_P(KeyTables, OnlyAnUpdateThatTakesPlaceMakesRowsOrAgesThem) {
  Config config = with_keys(one_table(1, 1), 0);
  config.tables[0].expire_steps = 2;
  config.tables[0].min_count = 2;
  Embeddings e(config, alone());
  train_keys(e, {1, 1});
  const KeyHistory before = e.key_history("t");
  const OwnedBatch others({{2}, {2}});
  const Ticket ticket = e.prepare(others.view());
  const std::vector gradient = {3.0F, 1.0F};
  EXPECT_EQ(e.gradient_norms(std::array{BatchGradient{&ticket, gradient}}), std::vector{4.0});
  look_up(e, {{2}, {2}});
  take_step(e, {{2}, {2}}, NAN);
  e.update(std::array{BatchGradient{&ticket, gradient}}, std::array{1});
  e.set_steps(1000);
  e.set_hyperparameters({.learning_rate = 0});
  train_keys(e, {2, 2});
  EXPECT_TRUE(e.key_history("t") == before);

  e.set_hyperparameters({.learning_rate = 1});
  train_keys(e, {});
  EXPECT_TRUE(close(look_up(e, {{1}}), {-2}, 0));
  train_keys(e, {});
  EXPECT_TRUE(close(look_up(e, {{1}}), {0}, 0));
}

TEST_P(KeyTables, ATicketFollowsItsKeysThroughChangesAfterItsForward) {
  Embeddings e(with_keys(one_table(1, 1), 2), alone());
  train_keys(e, {1, 2});
  std::vector<float> output(1);
  Ticket early = e.forward(OwnedBatch(BagList{{1}}).view(), output);
  train_keys(e, {2, 3});
  e.backward(std::move(early), std::vector{10.0F});
  const std::vector rows = e.read_rows("t", IdList{1, 2, 3});
  EXPECT_EQ(rows[0], -10);
  EXPECT_TRUE(rows[1] == 0 ? rows[2] == -1 : rows[1] == -2 && rows[2] == 0);
}

TEST_P(KeyTables, NothingIsEvictedBelowNinetyPercent) {
  constexpr int64_t kRows = 16'384;
  Embeddings e(with_keys(one_table(1, 1), kRows), alone());
  for (int64_t first = 0; first < 2 * kRows; first += kRows * 9 / 30) {
    train_keys(e, keys_from(first, kRows * 9 / 30));
    const KeyCounts counts = e.key_counts("t");
    EXPECT_EQ(counts.evicted == 0, counts.made <= kRows * 9 / 10);
    EXPECT_LE(counts.held, kRows);
    EXPECT_GE(counts.held, std::min(counts.made, kRows * 9 / 10));
  }
}

// Their homes are the first bucket and the last, at any size of the index.
TEST_P(KeyTables, KeysWhoseHashesCrowdTogetherKeepTheirRows) {
  Embeddings e(with_keys(one_table(1, 1), 0), alone());
  IdList all;
  for (uint64_t step = 0; step < 4; ++step) {
    IdList keys;
    for (uint64_t i = 100 * step; i < 100 * (step + 1); ++i)
      keys.insert(keys.end(), {key_of_hash(i), key_of_hash(~i)});
    train_keys(e, keys);
    e.erase_rows("t", std::span(keys).first(20));
    all.insert(all.end(), keys.begin() + 20, keys.end());
  }
  EXPECT_EQ(e.read_rows("t", all), std::vector(all.size(), -1.0F));
  EXPECT_EQ(e.key_counts("t").held, all.size());
}

TEST_P(KeyTables, TheIndexGrowsAPartAtATimeAndLosesNoKey) {
  Embeddings e(with_keys(one_table(1, 1), 0), alone());
  e.set_keys("t", {keys_from(0, 40'000)});
  int64_t end = 40'000;
  for (; end < 53'000; end += 400) train_keys(e, keys_from(end - 400, 800));
  std::vector<float> expected(end, -2);
  std::fill_n(expected.begin(), 39'600, 0);
  std::fill_n(expected.begin() + 39'600, 400, -1);
  std::fill_n(expected.end() - 400, 400, -1);
  EXPECT_TRUE(e.read_rows("t", keys_from(0, end)) == expected);
  EXPECT_EQ(e.key_counts("t").held, end);
}

TEST_P(KeyTables, MemoryFollowsTheKeysAndNotTheLimit) {
  Config config = with_keys(one_table(1, 256), int64_t{1} << 40);
  config.runtime.plan_batch_size = 64;
  Embeddings e(config, alone());
  train_keys(e, keys_from(0, 64));
  EXPECT_EQ(e.key_counts("t").held, 64);
  EXPECT_LT(figure(e, "tbe_table_bytes"), 1 << 19);
}

TEST_P(KeyTables, GrowthEndsAtTheBudget) {
  on_ranks(2, [&](const Comm& comm) {
    Config config = with_keys(one_table(1, 256), 0);
    config.runtime.plan_batch_size = 64;
    const double planned = figure(Embeddings(config, comm), "tbe_memory_planned_bytes", "main");
    config.runtime.memory_budget = std::llround(planned) + (3 << 20);
    Embeddings e(config, comm);
    EXPECT_LT(figure(e, "tbe_table_bytes"), 1 << 19);
    int64_t held = 0;
    EXPECT_TRUE(
        fails(ErrorKind::kPlan, {"no room for more keys", R"(is "t")", "expire_steps"}, [&] {
          for (; held < 100'000; held = e.key_counts("t").held) train_keys(e, keys_from(held, 64));
        }));
    EXPECT_EQ(e.key_counts("t").held, held);
    EXPECT_GT(figure(e, "tbe_table_bytes"), 2 << 20);
    EXPECT_LE(figure(e, "tbe_memory_bytes", "main"), config.runtime.memory_budget);
    EXPECT_TRUE(fails(ErrorKind::kPlan, {"no room"}, [&] {
      e.write_rows("t", keys_from(-1000, 1000), std::vector(256'000, 1.0F));
    }));
    e.erase_rows("t", keys_from(0, 1000));
    train_keys(e, keys_from(held, 64));
    EXPECT_EQ(e.key_counts("t").held, held - 936);
  });
}

TEST_P(KeyTables, ManyUsesOfFewKeysNeedLittleRoom) {
  Config config = with_keys(one_table(1, 256), 0);
  config.runtime.plan_batch_size = 1;
  config.runtime.memory_budget = 20 << 20;
  Embeddings e(config, alone());
  for (const int64_t key : {1, 2, 3}) take_step(e, {IdList(12'000, key)}, 1);
  EXPECT_EQ(e.keys("t"), (IdList{1, 2, 3}));
}

TEST_P(KeyTables, BadCallsChangeNothing) {
  on_ranks(2, [&](const Comm& comm) {
    Config config = with_keys(one_table(1, 1), 3);
    config.tables.push_back({.name = "plain", .rows = 2, .dim = 1});
    Embeddings e(config, comm);
    e.write_rows("t", IdList{-5, 9}, std::vector{1.0F, 2.0F});
    const auto refused = [](const std::string& part, const std::function<void()>& call) {
      EXPECT_TRUE(fails(ErrorKind::kInput, {part}, call));
    };
    refused("cannot hold all the keys",
            [&] { e.write_rows("t", keys_from(2 * e.rank(), 2), std::vector{0.0F, 0.0F}); });
    refused("needs 2 x 1", [&] { e.write_table("t", std::vector{0.0F}); });
    refused("ascending", [&] { e.set_keys("t", {{2, 1}}); });
    refused("at most 3 keys", [&] { e.set_keys("t", {keys_from(0, 4)}); });
    refused("ages", [&] { e.set_keys("t", {{1, 2}, {0}}); });
    refused("has keys", [&] { e.view("t"); });
    refused("has keys", [&] { e.read_range("t", RowPart::kWeights, 0, 1); });
    refused("has no keys", [&] { e.keys("plain"); });
    refused("has no keys", [&] { e.erase_rows("plain", IdList{0}); });
    EXPECT_EQ(e.keys("t"), (IdList{-5, 9}));
    EXPECT_TRUE(close(e.read_table("t"), {1, 2}, 0));
  });
}

TEST_P(KeyTables, WhatCannotWorkIsRefusedAtStartUp) {
  for (const Sharding sharding : {Sharding::kReplicated, Sharding::kColumn}) {
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"tables.t.sharding", "key table"},
                      [&] { Embeddings(with_keys(one_table(1, 8, sharding), 0), alone()); }));
  }
  Config config = with_keys(one_table(1, 8), 0);
  config.runtime.graph_ids = 100;
  EXPECT_TRUE(
      fails(ErrorKind::kConfig, {"graph_ids", "key tables"}, [&] { Embeddings(config, alone()); }));
}

}  // namespace
}  // namespace tbe::test
