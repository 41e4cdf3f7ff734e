#include <fmt/format.h>

#include <algorithm>
#include "data/reader.h"
#include "data/safetensors/convert.h"
#include "data/shuffle.h"
#include "tests/support/checks.h"
#include "tests/support/reading.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

class Shards : public testing::Test {
 protected:
  void SetUp() override {
    std::string text = "label,id,x,tags\n";
    for (int id = 0; id < 100; ++id)
      text += fmt::format("{},{},{},{}\n", id % 2, id, id < 50 ? id : id / 7.0,
                          id % 9 == 8 ? "a|b" : "");
    job.data.train = {scratch.write("data.csv", text)};
    shards = job;
    shards.data.train = {scratch.path("shards")};
    ASSERT_GT(convert(job, shards.data.train[0], 300).shards, 7);
  }

  Scratch scratch;
  Job job{.embeddings = {.tables = {{.name = "id", .rows = 100, .dim = 1, .ids = Ids::kIndex},
                                    {.name = "tags", .rows = 999, .dim = 1}}},
          .data = {.holdout = 0.1, .dense = {"x"}},
          .train = {.batch_size = 30}};
  Job shards;
};

TEST_F(Shards, GiveTheBatchesOfTheirTextAtAnyTableSize) {
  job.embeddings.tables[1].rows = shards.embeddings.tables[1].rows = 77;
  const std::unique_ptr from_text = make_reader(job, open_data(job).train, {4});
  const std::unique_ptr from_shards = make_reader(shards, open_data(shards).train, {4});
  for (int batch = 0; batch < 4; ++batch) {
    const Samples& expected = from_text->next();
    const Samples& samples = from_shards->next();
    EXPECT_EQ(samples.indices, expected.indices);
    EXPECT_EQ(samples.offsets, expected.offsets);
    EXPECT_EQ(samples.dense, expected.dense);
    EXPECT_EQ(samples.labels, expected.labels);
  }
}

TEST_F(Shards, ShuffleEachEpochAlikeAtAnyNumberOfRanksAndLeaveTheHoldoutOut) {
  const IdList both = ids_of(shards, {.batches = 6, .shuffles = true}, 1);
  const IdList first(both.begin(), both.begin() + 90);
  const IdList second(both.begin() + 90, both.end());
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::ranges::is_permutation(first, ids_of(shards, {.batches = 3}, 1)));
  EXPECT_TRUE(std::ranges::is_permutation(first, second));
  EXPECT_EQ(ids_of(shards, {.batches = 6, .shuffles = true}, 7), both);
  EXPECT_EQ(ids_of(shards, {.batches = 6, .done = 3, .shuffles = true}, 2), second);
  ++shards.embeddings.seed;
  EXPECT_NE(ids_of(shards, {.batches = 3, .shuffles = true}, 1), first);
}

TEST_F(Shards, OnlyThoseWithARanksSamplesAreOpened) {
  const Dataset data = open_data(shards).train;
  std::filesystem::remove(data.files.front()->listed.path);
  const auto first_id = [&](const Pass& pass, int rank, int ranks) {
    return make_reader(shards, data, pass, {rank, ranks})->next().indices.front();
  };
  EXPECT_EQ(first_id({3, 2}, 0, 1), 60);
  EXPECT_EQ(first_id({1}, 1, 2), 15);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"part-000000"}, [&] { first_id({1}, 0, 1); }));
}

}  // namespace
}  // namespace tbe::test
