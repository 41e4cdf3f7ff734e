#include "config/job.h"

#include "base/text.h"
#include "config/write.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

using Strings = std::vector<std::string>;

constexpr const char* kJob = R"([data]
train = "clicks.csv"
[[tables]]
name = "user"
rows = 1e3
dim = 8
[[tables]]
name = "item.v2"
rows = 50
dim = 4
)";

class JobFiles : public testing::Test {
 protected:
  LoadedJob load(const std::string& more, const Strings& overrides = {}) const {
    return load_job(scratch.write("job.toml", kJob + more), overrides);
  }

  testing::AssertionResult refused(const std::string& more, const Strings& parts) const {
    return fails(ErrorKind::kConfig, parts, [&] { load(more); });
  }

  testing::AssertionResult refused_set(const Strings& overrides, const Strings& parts) const {
    return fails(ErrorKind::kConfig, parts, [&] { load("", overrides); });
  }

  Scratch scratch;
};

TEST_F(JobFiles, DefaultsAreFilledInAndPathsStartAtTheFile) {
  const auto [job, warnings, file, given, overridden] = load("");
  EXPECT_EQ(job.data.train, Strings{scratch.path("clicks.csv")});
  EXPECT_EQ(job.embeddings.tables[0].rows, 1000);
  EXPECT_EQ(job.embeddings.tables[0].features, Strings{"user"});
  EXPECT_EQ(job.embeddings.optimizer.weight_decay_mode, DecayMode::kDecouple);
  EXPECT_EQ(job.embeddings.runtime.plan_batch_size, job.train.batch_size);
  EXPECT_EQ(warnings, Strings{});
}

TEST_F(JobFiles, OverridesReachTablesByNamePositionOrStar) {
  const Job job = load("", {"tables.*.sharding=row", "tables.item.v2.dim=5", "tables.0.rows=7",
                            "optimizer.type=adam", "model.top=[3, 2]",
                            "runtime.memory_budget=1.5GiB", "data.train=other.csv"})
                      .job;
  EXPECT_EQ(job.embeddings.tables[0].sharding, Sharding::kRow);
  EXPECT_EQ(job.embeddings.tables[1].sharding, Sharding::kRow);
  EXPECT_EQ(job.embeddings.tables[0].rows, 7);
  EXPECT_EQ(job.embeddings.tables[1].dim, 5);
  EXPECT_EQ(job.embeddings.optimizer.type, OptimizerType::kAdam);
  EXPECT_EQ(job.model.top, (std::vector<int64_t>{3, 2}));
  EXPECT_EQ(job.embeddings.runtime.memory_budget, 3 << 29);
  EXPECT_EQ(job.data.train, Strings{std::filesystem::absolute("other.csv")});
}

TEST_F(JobFiles, AMistakeIsNamedWithItsLineAndTheNearestSpelling) {
  EXPECT_TRUE(refused("[optimizer]\nlearning_rte = 1", {"job.toml:12", "optimizer.learning_rte",
                                                        R"(did you mean "learning_rate")"}));
  EXPECT_TRUE(refused("[optimiser]", {"job.toml:11", R"(did you mean "optimizer")"}));
  EXPECT_TRUE(refused("pooling = 'maen'", {"job.toml:11", "tables.item.v2.pooling", R"("mean")"}));
  EXPECT_TRUE(refused("[train]\nepochs = 1.5", {"job.toml:12", "whole number, not 1.5"}));
  EXPECT_TRUE(refused("[train]\nbatch_size = 0", {"job.toml:12", "at least 1"}));
  EXPECT_TRUE(refused("[train\n", {"job.toml:11", "not valid TOML"}));
  EXPECT_TRUE(
      refused("[[tables]]\nname = 'x'\nrows = 1", {"job.toml:11", "tables.x.dim is missing"}));
}

TEST_F(JobFiles, ABadOverrideIsNamedInPlaceOfALine) {
  EXPECT_TRUE(refused_set({"train.epoch=2"}, {"--set train.epoch=2", R"(did you mean "epochs")"}));
  EXPECT_TRUE(refused_set({"train.epochs"}, {"expected key=value"}));
  EXPECT_TRUE(refused_set({"tables.usr.dim=2"}, {R"(did you mean "user")"}));
  EXPECT_TRUE(refused_set({"tables.dim=2"}, {"tables.*.dim"}));
  EXPECT_TRUE(refused_set({"optimizer.learning_rate=nan"}, {"must be a number"}));
}

TEST_F(JobFiles, SettingsThatContradictEachOtherAreRefused) {
  EXPECT_TRUE(
      refused_set({"optimizer.learning_rate=2", "optimizer.weight_decay=0.5"}, {"below 1"}));
  EXPECT_TRUE(refused_set({"optimizer.weight_decay=0.1", "optimizer.weight_decay_mode=none"},
                          {"weight_decay is set although"}));
  EXPECT_TRUE(refused_set({"data.holdout=0.1", "data.eval=x"}, {"both set"}));
  EXPECT_TRUE(refused_set({"train.eval_every_steps=5"}, {"needs data to evaluate on"}));
  EXPECT_TRUE(refused_set({"tables.*.name=same"}, {"used by two tables"}));
  EXPECT_TRUE(refused_set({"tables.user.features=label"}, {"label column"}));
  EXPECT_TRUE(refused_set({"dense_optimizer.type=rowwise_adagrad"}, {"no rows"}));
  EXPECT_TRUE(refused_set({"dense_optimizer.max_norm=1"}, {"for tables only"}));
  EXPECT_TRUE(
      refused_set({"optimizer.type=lamb", "optimizer.weight_decay_mode=l2"}, {"lamb has its own"}));
  EXPECT_TRUE(refused_set({"optimizer.weight_decay=0.5", "tables.user.learning_rate=2"},
                          {"tables.user.weight_decay", "below 1"}));
  EXPECT_TRUE(refused_set({"tables.*.pooling=none", "tables.*.dim=4"}, {"library only"}));
  EXPECT_TRUE(refused_set({"runtime.check_gradients=1"}, {"true or false"}));
}

TEST_F(JobFiles, AKeyWithoutEffectGetsAWarning) {
  const Strings warnings = load("[optimizer]\nbeta1 = 0.5\n[model]\nbottom = [8]").warnings;
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_TRUE(warnings[0].ends_with(
      "job.toml:12: optimizer.beta1 has no effect: this optimizer does not use it"));
  EXPECT_NE(warnings[1].find("model.bottom has no effect"), std::string::npos);
}

TEST_F(JobFiles, ATablesOverridesAreKeptUnlessTheyHaveNoEffect) {
  const auto [job, warnings, file, given, overridden] = load("learning_rate = 0\nmomentum = 0.5");
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_NE(warnings[0].find("job.toml:12: tables.item.v2.momentum has no effect"),
            std::string::npos);
  const Job again = load_job(scratch.write("again.toml", to_toml(job)), {}).job;
  EXPECT_EQ(again.embeddings.tables[0].optimizer.learning_rate, std::nullopt);
  EXPECT_EQ(again.embeddings.tables[1].optimizer.learning_rate, 0);
}

TEST_F(JobFiles, AMissingFileOrAFolderIsRefused) {
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"none.toml", "No such file"},
                    [&] { load_job(scratch.path("none.toml"), {}); }));
  EXPECT_TRUE(fails(ErrorKind::kConfig, {"is a folder"}, [&] { load_job(scratch.path("."), {}); }));
}

TEST_F(JobFiles, TheResolvedFileLoadsToTheSameJobWithoutWarnings) {
  const Job job = load("features = [\"a \\\"b\\\"\\n\\\\\", 'ü']\n",
                       {"optimizer.learning_rate=0.1234567890123", "optimizer.schedule=cosine",
                        "data.dense=[\"x\"]"})
                      .job;
  const LoadedJob again = load_job(scratch.write("elsewhere/job.toml", to_toml(job)), {});
  EXPECT_EQ(again.job.embeddings.tables[1].features, (Strings{"a \"b\"\n\\", "ü"}));
  EXPECT_EQ(again.job.embeddings.optimizer.learning_rate, 0.1234567890123);
  EXPECT_EQ(to_toml(again.job), to_toml(job));
  EXPECT_EQ(again.warnings, Strings{});
}

TEST(Text, SizesAreReadWithOrWithoutAUnit) {
  EXPECT_EQ(parse_bytes("1024"), 1024);
  EXPECT_EQ(parse_bytes("50MB"), 50'000'000);
  EXPECT_EQ(parse_bytes("2 kib"), 2048);
  for (const char* bad : {"", "GiB", "-1", "3 bananas", "1e30", "nan"})
    EXPECT_FALSE(parse_bytes(bad)) << bad;
}

TEST(Text, UsersTextCannotSteerATerminal) { EXPECT_EQ(quote("a\x1b[2J\n"), R"("a\x1b[2J\x0a")"); }

}  // namespace
}  // namespace tbe::test
