// Checkpoints against an unbroken run, which must end with the same bits.

#include "runtime/checkpoint/saver.h"
#include "runtime/step/snapshot.h"

#include <sys/resource.h>

#include <numeric>
#include <random>

#include "base/output.h"
#include "config/names.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/tables/row_access.h"
#include "sharding/planner.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

TBE_SUITE_ON_TARGETS(Checkpoints);

// Rank 0 takes all samples, and each bag has one id, so that no plan changes a sum.
void train(Embeddings& embeddings, int first_step, int steps) {
  for (int step = first_step; step < first_step + steps; ++step) {
    std::mt19937 random(step);
    BagList bags;
    for (const TableConfig& table : embeddings.config().tables) {
      for (int b = 0; b < 3 && embeddings.rank() == 0; ++b)
        bags.push_back({static_cast<int64_t>(random() % table.rows)});
    }
    Floats values(bags.size() / embeddings.feature_count() * embeddings.output_dim());
    Ticket ticket = embeddings.forward(OwnedBatch(bags).view(), values);
    for (float& value : values) value = static_cast<float>(random() % 17) / 16 - 0.5F;
    embeddings.backward(std::move(ticket), values);
  }
}

Floats all_of(Embeddings& embeddings) {
  Floats all = {static_cast<float>(embeddings.steps())};
  for (const TableConfig& table : embeddings.config().tables) {
    for (const Floats& part :
         {embeddings.read_table(table.name), embeddings.read_table_state(table.name)})
      all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Config placed(Config config, Sharding sharding, Placement placement = Placement::kResident) {
  for (TableConfig& table : config.tables) {
    const bool is_refused = sharding == Sharding::kColumn && table.precision == Precision::kInt8;
    table.sharding = is_refused ? Sharding::kRow : sharding;
    table.placement = placement;
  }
  config.hardware.ranks_per_host = 2;
  return config;
}

// Under mpirun each process has a Scratch of its own, and all use that of rank 0.
std::string shared(const Scratch& scratch, const Comm& comm, const char* name = "saved") {
  return Peers(comm).broadcast(scratch.path(name));
}

TEST_P(Checkpoints, OtherRanksPlansAndPlacementsGoOnAsTheUnbrokenRun) {
  for (const std::string& name : names_of_rules()) {
    SCOPED_TRACE(name);
    const OptimizerType type = parse_name<OptimizerType>(name).value_or(OptimizerType::kSgd);
    const Config config{
        .tables = {{.name = "ten", .rows = 10, .dim = 5},
                   {.name = "three", .rows = 3, .dim = 17, .precision = Precision::kInt8},
                   {.name = "half", .rows = 21, .dim = 3, .precision = Precision::kFp16},
                   {.name = "brain", .rows = 7, .dim = 1, .precision = Precision::kBf16}},
        .optimizer = {.type = type,
                      .learning_rate = 0.1,
                      .weight_decay = 0.1,
                      .weight_decay_mode = has_trait(type, kOwnDecay) ? DecayMode::kDecouple
                                                                      : DecayMode::kDecoupleGlobal,
                      .decay_untouched = false,
                      .warmup_steps = 6},
        .runtime = runtime()};
    Floats saved;
    Floats ended;
    on_threads(1, [&](const Comm& comm) {
      Embeddings unbroken(config, comm);
      train(unbroken, 0, 4);
      saved = all_of(unbroken);
      train(unbroken, 4, 3);
      ended = all_of(unbroken);
    });
    const Scratch scratch;
    on_ranks(4, [&](const Comm& comm) {
      Embeddings embeddings(placed(config, Sharding::kRow, Placement::kCached), comm);
      train(embeddings, 0, 4);
      embeddings.save(shared(scratch, comm));
      train(embeddings, 4, 3);
      EXPECT_EQ(all_of(embeddings), ended);
    });
    const auto resume = [&](int ranks, Sharding sharding, Placement placement) {
      on_ranks(ranks, [&](const Comm& comm) {
        Embeddings embeddings(placed(config, sharding, placement), comm);
        train(embeddings, 9, 1);
        embeddings.load(shared(scratch, comm));
        EXPECT_EQ(all_of(embeddings), saved);
        train(embeddings, 4, 3);
        EXPECT_EQ(all_of(embeddings), ended);
      });
    };
    resume(3, Sharding::kTable, Placement::kOffloaded);
    resume(3, Sharding::kRow, Placement::kResident);
    resume(1, Sharding::kTable, Placement::kCached);
    resume(2, Sharding::kReplicated, Placement::kCached);
    resume(4, Sharding::kHost, Placement::kResident);
  }
}

// The state has a band of columns, which is sliced, and one column that all slices share.
TEST_P(Checkpoints, EveryValueFindsItsOwnerWhateverTheShardsAndChunks) {
  using enum Sharding;
  constexpr int64_t kRows = 41;
  constexpr int64_t kDim = 7;
  Floats rows(kRows * kDim);
  Floats state(kRows * (kDim + 1));
  std::iota(rows.begin(), rows.end(), 1);
  std::iota(state.begin(), state.end(), 1000);
  Config config = one_table(kRows, kDim, kAuto, OptimizerType::kPartialRowwiseAdam);
  config.runtime.threads = GetParam().backend == BackendType::kCpu ? 2 : 1;
  const std::vector<std::tuple<int, Sharding, std::vector<int>>> plans = {
      {1, kTable, {0}},           {3, kTable, {2}},
      {2, kRow, {0, 1}},          {3, kRow, {1, 2, 0}},
      {4, kRow, {0, 1, 2, 3}},    {6, kRow, {3, 4, 5, 0, 1, 2}},
      {4, kHost, {3, 1}},         {3, kReplicated, {0, 1, 2}},
      {4, kColumn, {3, 1, 0, 2}}, {3, kColumn, {0, 1, 2}},
      {4, kColumn, {2, 3}}};
  const auto with_engine = [&](const auto& shards, const auto& use) {
    const auto& [world, sharding, ranks] = shards;
    on_threads(world, [&](const Comm& comm) {
      Context context(config, comm);
      Plan plan = make_plan(config, context.cluster());
      plan.tables = {{kRows, kDim, ranks, sharding}};
      Engine engine(context, config, plan);
      KnownCheckpoints known;
      use(engine, known);
    });
  };
  for (size_t from = 0; from < plans.size(); ++from) {
    const Scratch scratch;
    with_engine(plans[from], [&](Engine& engine, KnownCheckpoints&) {
      engine.rows(0, RowPart::kWeights).write_range(0, rows);
      engine.rows(0, RowPart::kState).write_range(0, state);
      Snapshot snapshot = snapshot_of(engine);
      snapshot.chunk_bytes = 32 * static_cast<int64_t>(2 + from);
      Saver(engine.context()).save(snapshot, scratch.path("saved"));
    });
    for (size_t to = 0; to < plans.size(); ++to) {
      with_engine(plans[to], [&](Engine& engine, KnownCheckpoints& known) {
        restore(engine, scratch.path("saved"), known, {});
        EXPECT_EQ(engine.rows(0, RowPart::kWeights).read_all(), rows) << from << " to " << to;
        EXPECT_EQ(engine.rows(0, RowPart::kState).read_all(), state) << from << " to " << to;
        const Shard& shard = engine.tables().shard(0);
        if (shard.rows == 0) return;
        const float* shared = shard.home(0).state + shard.dim;
        EXPECT_EQ(engine.context().device().download(shared, 1)[0],
                  state[shard.first_row * (kDim + 1) + kDim])
            << from << " to " << to;
      });
    }
  }
}

TEST_P(Checkpoints, TheDecayClockGoesOnInAnotherBackend) {
  Config config = one_table(2, 1);
  config.optimizer = {
      .learning_rate = 0.1, .weight_decay = 0.1, .weight_decay_mode = DecayMode::kDecoupleGlobal};
  const Scratch scratch;
  Embeddings first(config, alone());
  first.write_table("t", Floats{1, 1});
  for (int step = 1; step <= 5; ++step) take_step(first, {{step == 2 ? 0 : 1}}, 0);
  first.save(scratch.path("saved"));
  config.runtime.backend = BackendType::kCpu;
  Embeddings second(config, alone());
  second.load(scratch.path("saved"));
  EXPECT_EQ(second.read_table("t"), first.read_table("t"));
  for (int step = 6; step <= 9; ++step) take_step(second, {{1}}, 0);
  EXPECT_TRUE(close(take_step(second, {{0}}, 0), {0.99 * 0.99 * 0.932065}));
}

TEST_P(Checkpoints, ChangedHyperparametersAndSkipsComeBackAndLaterChangesGo) {
  Config config = one_table(1, 1);
  config.optimizer.learning_rate = 0.1;
  const Scratch scratch;
  Embeddings first(config, alone());
  take_step(first, {{0}}, INFINITY);
  first.set_hyperparameters({.learning_rate = 0.01, .max_norm = 7});
  first.set_hyperparameters("t", {.gradient_scale = 2});
  first.save(scratch.path("saved"));

  Embeddings second(config, alone());
  second.set_hyperparameters({.weight_decay = 0.5});
  second.load(scratch.path("saved"));
  EXPECT_EQ(second.config().optimizer.max_norm, 7);
  EXPECT_EQ(second.config().optimizer.weight_decay, 0);
  EXPECT_EQ(second.skips().latest, first.skips().latest);
  take_step(second, {{0}}, 1);
  EXPECT_TRUE(close(second.read_table("t"), {-0.02}));
  EXPECT_EQ(second.steps(), 1);
}

TEST_P(Checkpoints, OtherTablesOrAnotherOptimizerAreRefusedByName) {
  const Scratch scratch;
  Config saved = one_table(4, 2);
  saved.tables.push_back({.name = "u", .rows = 1, .dim = 1});
  Embeddings(saved, alone()).save(scratch.path("saved"));
  const auto refused = [&](const char* says, const std::function<void(Config&)>& change) {
    Config config = saved;
    change(config);
    return fails(ErrorKind::kConfig, {"does not fit", says},
                 [&] { Embeddings(config, alone()).load(scratch.path("saved")); });
  };
  EXPECT_TRUE(refused(R"("t" is 4 rows of dim 2 in fp32 in the checkpoint, and 5 rows)",
                      [](Config& c) { ++c.tables[0].rows; }));
  EXPECT_TRUE(refused("and 1 row of dim 1 in bf16",
                      [](Config& c) { c.tables[1].precision = Precision::kBf16; }));
  EXPECT_TRUE(refused(R"(no table "v")", [](Config& c) { c.tables[1].name = "v"; }));
  EXPECT_TRUE(refused(R"("u" would be lost)", [](Config& c) { c.tables.pop_back(); }));
  EXPECT_TRUE(refused("sgd in the checkpoint, and adam",
                      [](Config& c) { c.optimizer.type = OptimizerType::kAdam; }));
  EXPECT_TRUE(refused("weight_decay_mode", [](Config& c) {
    c.optimizer.weight_decay_mode = DecayMode::kDecoupleGlobal;
  }));
}

TEST_P(Checkpoints, WaitingGradientsAndFoldersThatAreNotSharedAreRefused) {
  const Scratch scratch;
  on_threads(2, [&](const Comm& comm) {
    Config config = one_table(4, 1);
    config.runtime.timeout_seconds = 4;
    Embeddings embeddings(config, comm);
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"no checkpoint"}, [&] { embeddings.load(scratch.path("0")); }));
    EXPECT_TRUE(fails(ErrorKind::kConfig, {"must share it", "rank 1"},
                      [&] { embeddings.save(scratch.path(std::to_string(comm->rank()))); }));
    Floats values(1);
    embeddings.backward(embeddings.forward(OwnedBatch(BagList{{0}}).view(), values), values, false);
    EXPECT_TRUE(
        fails(ErrorKind::kInput, {"accumulated"}, [&] { embeddings.save(scratch.path("0")); }));
  });
  EXPECT_TRUE(fs::is_empty(scratch.path("0")));
}

// Two checkpoints of two ranks, one and two steps in.
class Damage : public testing::Test {
 protected:
  Damage() {
    on_threads(2, [&](const Comm& comm) {
      Embeddings embeddings(config, comm);
      for (int step = 0; step < 2; ++step) {
        train(embeddings, step, 1);
        embeddings.save(folder, 2);
      }
    });
    latest = CheckpointDirectory(folder).checkpoints().front();
  }

  const Config config{.tables = {{.name = "t", .rows = 5, .dim = 2, .sharding = Sharding::kRow}},
                      .optimizer = {.type = OptimizerType::kAdam},
                      .runtime = {.backend = BackendType::kCpu, .threads = 1}};
  const Scratch scratch;
  const std::string folder = scratch.path("saved");
  fs::path latest;
};

TEST_F(Damage, AnyFlippedByteIsFoundAndChangesNothing) {
  Embeddings embeddings(config, alone());
  const Floats before = all_of(embeddings);
  for (const char* name : {"manifest.json", "rank-00000.safetensors", "rank-00001.safetensors"}) {
    const std::string sound = read_text(latest / name).value_or("");
    ASSERT_GT(sound.size(), 200);
    for (size_t i = 0; i < sound.size(); ++i) {
      std::string flipped = sound;
      // A version that has grown is refused as a newer format.
      flipped[i] ^= sound.compare(i - std::min<size_t>(i, 11), 11, R"("version": )") == 0 ? 7 : 1;
      File::create(latest / name).write(0, flipped);
      ASSERT_TRUE(fails(ErrorKind::kInput, {name, "is damaged"}, [&] { embeddings.load(latest); }))
          << i;
    }
    File::create(latest / name).write(0, sound);
  }
  EXPECT_EQ(all_of(embeddings), before);
}

TEST_F(Damage, TheCheckpointBeforeIsTakenWithAWarning) {
  const auto expect_fallback = [&](const char* says) {
    on_threads(3, [&](const Comm& comm) {
      Embeddings embeddings(config, comm);
      embeddings.load(folder);
      EXPECT_EQ(embeddings.steps(), 1);
      ASSERT_FALSE(embeddings.warnings().empty());
      EXPECT_NE(embeddings.warnings().back().find(says), std::string::npos);
    });
  };
  fs::resize_file(latest / "rank-00001.safetensors", 100);
  expect_fallback("it has 100 bytes");
  fs::remove(latest / "manifest.json");
  expect_fallback(
      "manifest.json is damaged: it is missing (on rank 0); took the checkpoint of step 1");
}

TEST_F(Damage, ANewerFormatIsRefusedAndNotPassedOver) {
  std::string text = read_manifest_text(latest);
  replace_text(latest / kManifestName,
               text.replace(text.find(R"("version": 4)"), 12, R"("version": 5)"));
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"format version 5", "newer"},
                    [&] { Embeddings(config, alone()).load(folder); }));
}

TEST_F(Damage, AFailedSaveLeavesTheFolderAsItWas) {
  Embeddings embeddings(config, alone());
  const std::vector before = CheckpointDirectory(folder).checkpoints();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  // The first has no room for a rank's file, and the second none for the manifest.
  for (const rlim_t bytes : {100, 600}) {
    const rlimit small{bytes, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const auto result =
        fails(ErrorKind::kSystem, {bytes == 100 ? "rank-00000" : "manifest", "too large"},
              [&] { embeddings.save(folder); });
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(result);
    EXPECT_EQ(CheckpointDirectory(folder).checkpoints(), before);
    EXPECT_EQ(names_in(folder).size(), before.size());
  }
}

TEST_F(Damage, ASaveDeletesOnlyEarlierCheckpointsAndIsTheLatestAtAnyStep) {
  const std::string own = scratch.write("saved/000001-step-1.copy/notes", "a user's");
  Embeddings embeddings(config, alone());
  embeddings.save(folder);
  EXPECT_EQ(CheckpointDirectory(folder).checkpoints(),
            std::vector{fs::path(folder) / "000003-step-0"});
  EXPECT_EQ(names_in(folder).size(), 2);
  EXPECT_TRUE(fs::exists(own));
}

}  // namespace
}  // namespace tbe::test
