// Saves that write only what has changed.

#include "base/files.h"
#include "runtime/checkpoint/chain.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/step/snapshot.h"
#include "sharding/planner.h"
#include "tests/support/checks.h"
#include "tests/support/keys.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;

TBE_SUITE_ON_TARGETS(Deltas);

struct TableContents {
  std::vector<float> rows;
  std::vector<float> state;
  KeyHistory history;

  static TableContents of(Embeddings& e) {
    return {e.read_table("t"), e.read_table_state("t"),
            e.config().tables[0].has_keys() ? e.key_history("t") : KeyHistory()};
  }
  bool operator==(const TableContents&) const = default;
};

size_t layers_in(const std::string& folder) {
  return read_manifest(find_checkpoints(folder).front()).layers.size() + 1;
}

// Each save follows a few steps and writes, and another job on other ranks then loads it.
void expect_each_save_to_load(Config config, int ranks) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  config.tables[0].init_range = 0.1;
  config.optimizer.learning_rate = 0.1;
  config.optimizer.weight_decay = 0.1;
  config.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
  const bool has_keys = config.tables[0].has_keys();
  std::vector<TableContents> saved;
  on_threads(ranks, [&](const Comm& comm) {
    Embeddings e(config, comm);
    for (const int64_t first : {0, 0, 2000, 2000, 4000, 4000})
      train_keys(e, keys_from(first, 2000));
    for (int64_t save = 0, draws = 0; save < 5; ++save) {
      const auto draw = [&](int count) {
        IdList ids(count);
        for (int64_t& id : ids)
          id = static_cast<int64_t>(random_bits(1, draws++) % (has_keys ? 9000 : 6000));
        return ids;
      };
      for (int step = 0; step < save % 3; ++step) train_keys(e, draw(60));
      if (save == 2) e.write_rows("t", draw(3), std::vector(3 * config.tables[0].dim, 0.25F));
      if (save == 3 && has_keys) e.erase_rows("t", draw(20));
      e.save(folder, 10);
      if (const TableContents now = TableContents::of(e); e.rank() == 0) saved.push_back(now);
    }
  });
  ASSERT_EQ(layers_in(folder), 5);
  config.tables[0].sharding = Sharding::kRow;
  on_threads(ranks == 1 ? 2 : 1, [&](const Comm& comm) {
    Embeddings e(config, comm);
    const std::vector<fs::path> paths = find_checkpoints(folder);
    for (size_t save = 0; save < saved.size(); ++save) {
      e.load(paths[saved.size() - 1 - save]);
      EXPECT_TRUE(TableContents::of(e) == saved[save]) << save;
    }
  });
}

TEST_P(Deltas, RowsOfEveryShardingComeBack) {
  for (const Sharding sharding : kEveryKind) {
    SCOPED_TRACE(static_cast<int>(sharding));
    expect_each_save_to_load(one_table(6000, 8, sharding, OptimizerType::kPartialRowwiseAdam), 4);
  }
}

TEST_P(Deltas, RowsOfEveryPlacementAndPrecisionComeBack) {
  for (const auto& [placement, precision] : {std::pair(Placement::kCached, Precision::kInt8),
                                             {Placement::kOffloaded, Precision::kFp16}}) {
    Config config = one_table(6000, 8, Sharding::kTable, OptimizerType::kAdagrad);
    config.tables[0].placement = placement;
    config.tables[0].precision = precision;
    expect_each_save_to_load(config, 1);
  }
}

TEST_P(Deltas, KeysThatComeAndGoComeBackWithTheirAgesAndCounts) {
  const Config plain = one_table(1, 8, Sharding::kRow, OptimizerType::kAdam);
  Config evicting = with_keys(plain, 6000);
  evicting.tables[0].eviction = Eviction::kLfu;
  evicting.tables[0].placement = Placement::kCached;
  expect_each_save_to_load(evicting, 1);
  Config counting = with_keys(plain, 0);
  counting.tables[0].min_count = 2;
  expect_each_save_to_load(counting, 3);
}

TEST_P(Deltas, KeysThatExpireStayGone) {
  const Scratch scratch;
  Config config = with_keys(one_table(1, 64), 0);
  config.tables[0].expire_steps = 4;
  Embeddings e(config, alone());
  for (const IdList& keys : {keys_from(0, 10), keys_from(10, 10), keys_from(20, 1000)})
    train_keys(e, keys);
  e.save(scratch.path("saved"));
  for (const IdList& keys : {IdList{15}, {16}, {5}}) train_keys(e, keys);
  e.save(scratch.path("saved"));
  ASSERT_EQ(layers_in(scratch.path("saved")), 2);
  config.tables[0].expire_steps = 0;
  Embeddings other(config, alone());
  other.load(scratch.path("saved"));
  EXPECT_EQ(other.key_counts("t").held, 1003);
  EXPECT_TRUE(TableContents::of(other) == TableContents::of(e));
}

// Keys 1, 2 and 3 stand for a, b and c. The others make a delta worth its while.
TEST_P(Deltas, AMissingRepeatedOrSwappedLayerIsRefused) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  const Config config = with_keys(one_table(1, 1), 0);
  Embeddings e(config, alone());
  e.set_keys("t", {keys_from(100, 1000)});
  e.write_rows("t", IdList{1, 2}, std::vector{1.0F, 2.0F});
  e.save(folder);
  e.write_rows("t", IdList{1}, std::vector{3.0F});
  e.erase_rows("t", IdList{2});
  e.save(folder);
  e.write_rows("t", IdList{3}, std::vector{4.0F});
  e.save(folder);
  ASSERT_EQ(layers_in(folder), 3);

  Embeddings other(config, alone());
  other.load(folder);
  EXPECT_EQ(other.key_counts("t").held, 1002);
  EXPECT_EQ(other.read_rows("t", IdList{1, 2, 3}), (std::vector{3.0F, 0.0F, 4.0F}));

  const fs::path sound = find_checkpoints(folder).front();
  using Renames = std::vector<std::pair<std::string, std::string>>;
  for (const Renames& layers : {Renames{{"layer-00.", "layer-00."}},
                                {{"layer-00.", "layer-00."}, {"layer-00.", "layer-01."}},
                                {{"layer-00.", "layer-00."}, {"", "layer-01."}},
                                {{"layer-00.", "layer-01."}, {"layer-01.", "layer-00."}}}) {
    for (const std::string altered : {"manifest.json", "rank-00000.safetensors"}) {
      const Scratch copy;
      fs::copy(sound, copy.path(""));
      for (const char* prefix : {"layer-00.", "layer-01."}) fs::remove(copy.path(prefix + altered));
      for (const auto& [from, to] : layers)
        fs::copy(sound / (from + altered), copy.path(to + altered));
      EXPECT_TRUE(
          fails(ErrorKind::kInput, {altered + " is damaged"}, [&] { e.load(copy.path("")); }));
    }
  }
  EXPECT_TRUE(TableContents::of(other) == TableContents::of(e));
}

TEST_P(Deltas, ChainsEndAndASpareCheckpointHasAnotherBase) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  Embeddings e(one_table(40'000, 8), alone());
  for (int save = 0; save < kMaxLayers + 4; ++save) {
    train_keys(e, {save});
    e.save(folder, 2);
    ASSERT_EQ(layers_in(folder), save % (kMaxLayers + 1) + 1);
  }
  const std::vector<fs::path> kept = find_checkpoints(folder);
  ASSERT_EQ(kept.size(), 3);
  std::fstream(kept[0] / "layer-00.rank-00000.safetensors")
      .seekp(-1, std::ios::end)
      .put('x')
      .flush();
  Embeddings other(one_table(40'000, 8), alone());
  other.load(folder);
  EXPECT_EQ(other.steps(), kMaxLayers + 1);
  e.save(folder, 2);
  EXPECT_EQ(layers_in(folder), 1) << "a base that has been altered is not built on";

  for (const size_t layers : {2, 3, 1}) {
    train_keys(e, keys_from(0, 8000));
    e.save(folder);
    EXPECT_EQ(layers_in(folder), layers) << "the patches may take half of their base";
  }
}

TEST_P(Deltas, WhatIsNotMarkedMakesTheNextSaveWhole) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  Embeddings e(one_table(1000, 8), alone());
  const auto layers_after = [&](const std::function<void()>& between) {
    e.save(folder);
    between();
    e.save(folder);
    return layers_in(folder);
  };
  EXPECT_EQ(layers_after([] {}), 2);
  EXPECT_EQ(layers_after([&] { e.load(folder); }), 1);
  EXPECT_EQ(layers_after([&] { e.save(scratch.path("elsewhere")); }), 1);
  EXPECT_EQ(layers_after([&] { fs::remove_all(folder); }), 1);
  EXPECT_EQ(layers_after([&] { EXPECT_ANY_THROW(e.save(scratch.write("file", ""))); }), 1);
  EXPECT_EQ(layers_after([&] { e.view("t"); }), 1);
}

TEST_P(Deltas, RowsMayChangeWhileTheirCopyIsWritten) {
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  const Config config = one_table(1000, 1);
  Context context(config, alone());
  Engine engine(context, config, make_plan(config, context.cluster()));
  Saver saver(context);
  RowAccess rows = engine.rows(0, RowPart::kWeights);
  for (const float value : {1.0F, 2.0F}) {
    rows.write(IdList{7}, {&value, 1});
    saver.start(take_snapshot(engine, saver.parent(folder)), folder, INFINITY);
    rows.write(IdList{7, 8}, std::vector{-value, -value});
    saver.finish({});
  }
  ASSERT_EQ(layers_in(folder), 2);
  restore(engine, folder, saver.known(), {});
  EXPECT_EQ(rows.read(IdList{7, 8}), (std::vector{2.0F, -1.0F}));
}

}  // namespace
}  // namespace tbe::test
