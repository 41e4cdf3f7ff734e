// Checkpoints of key tables.

#include "tests/support/checks.h"
#include "tests/support/keys.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(KeyCheckpoints);

struct KeyContents {
  KeyHistory history;
  std::vector<float> rows;
  std::vector<float> state;

  static KeyContents of(Embeddings& e) {
    return {e.key_history("t"), e.read_table("t"), e.read_table_state("t")};
  }
  bool operator==(const KeyContents&) const = default;
};

TEST_P(KeyCheckpoints, KeysAgesAndCountsPassToOtherRanksAndALargerTable) {
  const Scratch scratch;
  Config config = with_keys(one_table(1, 4, Sharding::kRow, OptimizerType::kAdam), 7);
  config.optimizer.weight_decay = 0.1;
  config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
  config.tables[0].eviction = Eviction::kLfu;
  config.tables[0].min_count = 2;
  constexpr int64_t kLarge = (int64_t{1} << 40) + 1;
  KeyContents saved;
  on_threads(2, [&](const Comm& comm) {
    Embeddings e(config, comm);
    for (const IdList& keys : {IdList{3, 3, 8, 8, 50}, {8, kLarge, kLarge}, {kLarge}})
      train_keys(e, keys);
    e.save(scratch.path("saved"));
    const KeyContents own = KeyContents::of(e);
    if (e.rank() == 0) saved = own;
  });
  EXPECT_EQ(saved.history.keys, (IdList{3, 8, kLarge}));
  EXPECT_EQ(saved.history.ages, (std::vector{2, 1, 0}));
  EXPECT_EQ(saved.history.uses, (std::vector{1, 2, 2}));

  for (const int64_t rows : {100, 100'000, 0}) {
    config.tables[0].rows = rows;
    config.tables[0].placement = rows == 0 ? Placement::kCached : Placement::kResident;
    ++config.seed;
    on_threads(3, [&](const Comm& comm) {
      Embeddings e(config, comm);
      train_keys(e, {1, 1, 2});
      e.load(scratch.path("saved"));
      EXPECT_TRUE(KeyContents::of(e) == saved);
      train_keys(e, {2, 50});
      EXPECT_EQ(e.keys("t"), (IdList{3, 8, 50, kLarge}));
    });
  }
}

TEST_P(KeyCheckpoints, NoKeyIsAdmittedLateAfterTheCountersChangeTheirSize) {
  const Scratch scratch;
  Config config = with_keys(one_table(1, 1), 0);
  config.tables[0].min_count = 3;
  int64_t uses = 0;
  for (const int64_t mebibytes : {8, 4, 16}) {
    config.tables[0].count_memory = mebibytes << 20;
    on_threads(3 - static_cast<int>(uses), [&](const Comm& comm) {
      Embeddings e(config, comm);
      if (uses > 0) e.load(scratch.path("saved"));
      train_keys(e, keys_from(0, 500));
      EXPECT_EQ(e.key_counts("t").held, uses == 2 ? 500 : 0);
      e.save(scratch.path("saved"));
    });
    ++uses;
  }
}

// One row more gives the table two partitions, and one of those gets more than its share.
TEST_P(KeyCheckpoints, AFullTableLoadsWholeIntoASlightlyLargerOne) {
  const Scratch scratch;
  Embeddings full(with_keys(one_table(1, 1), 8191), alone());
  train_keys(full, keys_from(0, 8191));
  full.save(scratch.path("saved"));
  std::array<IdList, 2> after;
  for (const int ranks : {1, 2}) {
    on_threads(ranks, [&](const Comm& comm) {
      Embeddings e(with_keys(one_table(1, 1), 8192), comm);
      e.load(scratch.path("saved"));
      EXPECT_EQ(e.keys("t"), keys_from(0, 8191));
      train_keys(e, {});
      EXPECT_GT(e.key_counts("t").evicted, 0);
      const IdList keys = e.keys("t");
      if (e.rank() == 0) after.at(ranks - 1) = keys;
    });
  }
  EXPECT_EQ(after[0], after[1]);
}

TEST_P(KeyCheckpoints, OneThatDoesNotFitOrIsDamagedChangesNothing) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  Embeddings e(with_keys(one_table(1, 1), 0), alone());
  e.save(folder);
  train_keys(e, keys_from(0, 5));
  e.load(folder);
  EXPECT_EQ(e.keys("t"), IdList());
  train_keys(e, keys_from(0, 5));
  e.save(folder);

  Embeddings smaller(with_keys(one_table(1, 1), 4), alone());
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"has 5 keys in the checkpoint, and rows = 4"},
                    [&] { smaller.load(folder); }));
  Embeddings plain(one_table(5, 1), alone());
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"keys of dim 1", "5 rows"}, [&] { plain.load(folder); }));

  train_keys(e, {9});
  std::fstream file(scratch.path("saved/000002-step-1/rank-00000.safetensors"));
  file.seekp(-1, std::ios::end).put('x').flush();
  EXPECT_TRUE(fails(ErrorKind::kInput, {"checksum"}, [&] { e.load(folder); }));
  EXPECT_EQ(e.key_counts("t").held, 6);
}

}  // namespace
}  // namespace tbe::test
