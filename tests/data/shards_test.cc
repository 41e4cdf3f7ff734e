#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "data/reader.h"
#include "data/safetensors/convert.h"
#include "data/shuffle.h"
#include "tests/support/bags.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

IdList order_of(const Shuffle& shuffle, int64_t samples) {
  IdList order(samples);
  for (int64_t place = 0; place < samples; ++place) order[place] = shuffle.sample_at(place);
  return order;
}

TEST(Shuffles, TakeEverySampleOnce) {
  for (const int64_t samples : {1, 2, 63, 64, 65, 1000, 4097}) {
    IdList order = order_of({1, 0, samples}, samples);
    std::ranges::sort(order);
    IdList all(samples);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(order, all);
  }
}

TEST(Shuffles, PutEachSampleAnywhereAndBesideAny) {
  constexpr int64_t kSamples = 20;
  constexpr int64_t kEach = 500;
  std::vector<int> pairs(kSamples * kSamples);
  for (int64_t epoch = 0; epoch < kEach * kSamples * (kSamples - 1); ++epoch) {
    const Shuffle shuffle(1, epoch, kSamples);
    ++pairs[shuffle.sample_at(0) * kSamples + shuffle.sample_at(1)];
  }
  std::erase(pairs, 0);
  EXPECT_EQ(pairs.size(), kSamples * (kSamples - 1));
  EXPECT_GT(std::ranges::min(pairs), 0.8 * kEach);
  EXPECT_LT(std::ranges::max(pairs), 1.2 * kEach);
}

// A run that resumes goes on in this order.
TEST(Shuffles, StayAsTheyAre) { EXPECT_EQ(order_of({1, 2, 1000}, 4), (IdList{362, 811, 853, 51})); }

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

  IdList ids_of(Reader::Options options, int ranks) const {
    std::vector<IdList> batches(options.batches - options.done);
    for (options.ranks = ranks; options.rank < ranks; ++options.rank) {
      Reader reader(shards, open_data(shards).train, options);
      for (IdList& batch : batches) {
        const Samples& samples = reader.next();
        batch.insert(batch.end(), samples.indices.begin(),
                     samples.indices.begin() + samples.count());
      }
    }
    IdList all;
    for (const IdList& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
    return all;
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
  Reader from_text(job, open_data(job).train, {4});
  Reader from_shards(shards, open_data(shards).train, {4});
  for (int batch = 0; batch < 4; ++batch) {
    const Samples& expected = from_text.next();
    const Samples& samples = from_shards.next();
    EXPECT_EQ(samples.indices, expected.indices);
    EXPECT_EQ(samples.offsets, expected.offsets);
    EXPECT_EQ(samples.dense, expected.dense);
    EXPECT_EQ(samples.labels, expected.labels);
  }
}

TEST_F(Shards, ShuffleEachEpochAlikeAtAnyNumberOfRanksAndLeaveTheHoldoutOut) {
  const IdList both = ids_of({.batches = 6, .shuffles = true}, 1);
  const IdList first(both.begin(), both.begin() + 90);
  const IdList second(both.begin() + 90, both.end());
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::ranges::is_permutation(first, ids_of({.batches = 3}, 1)));
  EXPECT_TRUE(std::ranges::is_permutation(first, second));
  EXPECT_EQ(ids_of({.batches = 6, .shuffles = true}, 7), both);
  EXPECT_EQ(ids_of({.batches = 6, .done = 3, .shuffles = true}, 2), second);
  ++shards.embeddings.seed;
  EXPECT_NE(ids_of({.batches = 3, .shuffles = true}, 1), first);
}

TEST_F(Shards, OnlyThoseWithARanksSamplesAreOpened) {
  const Dataset data = open_data(shards).train;
  std::filesystem::remove(data.files.front()->listed.path);
  EXPECT_EQ(Reader(shards, data, {3, 0, 1, 2}).next().indices.front(), 60);
  EXPECT_EQ(Reader(shards, data, {1, 1, 2}).next().indices.front(), 15);
  EXPECT_TRUE(fails(ErrorKind::kInput, {"part-000000"}, [&] { Reader(shards, data, {1}).next(); }));
}

}  // namespace
}  // namespace tbe::test
