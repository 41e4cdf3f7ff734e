// Shuffles and holdouts: which sample comes when, whatever the files and the ranks.

#include <fmt/format.h>
#include <zlib.h>

#include "data/safetensors/convert.h"
#include "tests/support/checks.h"
#include "tests/support/reading.h"
#include "tests/support/scratch.h"

namespace tbe::test {
namespace {

IdList order_of(const Shuffle& shuffle, int64_t samples) {
  IdList order(samples);
  for (int64_t place = 0; place < samples; ++place) order[place] = shuffle.sample_at(place);
  return order;
}

IdList in_order(IdList ids) {
  std::ranges::sort(ids);
  return ids;
}

TEST(Shuffles, TakeEverySampleOnce) {
  for (const int64_t samples : {1, 2, 63, 64, 65, 1000, 4097}) {
    for (const int64_t window : {1, 17, 1000, 5000})
      EXPECT_EQ(in_order(order_of({1, 0, samples, window}, samples)), iota(0, samples));
  }
}

TEST(Shuffles, PutEachSampleAnywhereAndBesideAny) {
  constexpr int64_t kSamples = 20;
  constexpr int64_t kEach = 500;
  std::vector<int> pairs(kSamples * kSamples);
  for (int64_t epoch = 0; epoch < kEach * kSamples * (kSamples - 1); ++epoch) {
    const Shuffle shuffle(1, epoch, kSamples, kSamples);
    ++pairs[shuffle.sample_at(0) * kSamples + shuffle.sample_at(1)];
  }
  std::erase(pairs, 0);
  EXPECT_EQ(pairs.size(), kSamples * (kSamples - 1));
  EXPECT_GT(std::ranges::min(pairs), 0.8 * kEach);
  EXPECT_LT(std::ranges::max(pairs), 1.2 * kEach);
}

TEST(Shuffles, GiveEachWindowSamplesFromAllOverTheData) {
  const IdList order = order_of({1, 0, 80'000, 1600}, 80'000);
  for (auto window = order.begin(); window != order.end(); window += 1600) {
    std::vector<int> eighths(8);
    for (const int64_t sample : std::span(window, 1600)) ++eighths[sample / 10'000];
    EXPECT_EQ(eighths, std::vector(8, 200));
  }
}

// A run that resumes goes on in these orders.
TEST(Shuffles, StayAsTheyAre) {
  EXPECT_EQ(order_of({1, 2, 1000, 1000}, 4), (IdList{362, 811, 853, 51}));
  EXPECT_EQ(order_of({1, 2, 1000, 100}, 4), (IdList{350, 94, 904, 409}));
  EXPECT_EQ(Split(1000, 10, HoldoutFrom::kRandom).held_sample(7), 740);
}

TEST(Splits, PutEachSampleOnOneSide) {
  using enum HoldoutFrom;
  EXPECT_EQ(Split(10, 3, kStart).kept_sample(0), 3);
  for (const auto& [samples, held, from] : {std::tuple(2, 1, kRandom),
                                            {10, 9, kRandom},
                                            {97, 13, kRandom},
                                            {1000, 1, kRandom},
                                            {1000, 500, kRandom},
                                            {10, 3, kStart},
                                            {10, 3, kEnd}}) {
    const Split split(samples, held, from);
    std::array<IdList, 2> sides;
    for (int64_t i = 0; i < split.kept(); ++i) sides[0].push_back(split.kept_sample(i));
    for (int64_t i = 0; i < split.held(); ++i) sides[1].push_back(split.held_sample(i));
    IdList all;
    std::ranges::merge(sides[0], sides[1], std::back_inserter(all));
    EXPECT_EQ(all, iota(0, samples));
    for (int64_t sample = 0; sample <= samples; ++sample)
      EXPECT_EQ(split.held_below(sample),
                std::ranges::lower_bound(sides[1], sample) - sides[1].begin());
  }
}

// The same samples in several forms. Each one's id is its number, and its noise makes the gzip file
// long enough to have access points.
class Orders : public testing::Test {
 protected:
  static constexpr int64_t kSamples = 60'000;

  static std::string rows(int64_t begin, int64_t end) {
    std::string text;
    for (int64_t id = begin; id < end; ++id) {
      text += fmt::format("{},{},\"{:x}\n{:x}{:x}{:x}\"\n", id % 2, id, random_bits(1, id),
                          random_bits(2, id), random_bits(3, id), random_bits(4, id));
    }
    return text;
  }

  void add_member(const std::string& name, const std::string& text) const {
    gzFile file = gzopen(scratch.path(name).c_str(), "ab1");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
  }

  void SetUp() override {
    const std::string header = "label,id,noise\n";
    scratch.write("text", header + rows(0, kSamples));
    add_member("gzip", header + rows(0, 25'000));
    add_member("gzip", rows(25'000, kSamples));
    for (int64_t part = 0; part < 9; ++part) {
      scratch.write(
          fmt::format("parts/{}.csv", part),
          header + rows(kSamples * part * part / 81, kSamples * (part + 1) * (part + 1) / 81));
    }
    convert(from("text"), scratch.path("shards"), 100'000);
  }

  Job from(const std::string& name) const {
    Job changed = job;
    changed.data.train = {scratch.path(name)};
    return changed;
  }

  Scratch scratch;
  Job job{
      .embeddings = {.tables = {{.name = "id", .rows = kSamples, .dim = 1, .ids = Ids::kIndex}}},
      .train = {.batch_size = 5000}};
};

TEST_F(Orders, OneLargeFileIsReadInBlocks) {
  for (const char* name : {"text", "gzip"}) {
    EXPECT_GT(open_data(from(name)).train.blocks().size(), 4) << name;
    EXPECT_TRUE(ids_of(from(name), {12}, 3) == iota(0, kSamples)) << name;
    EXPECT_TRUE(ids_of(from(name), {12, 11}, 2) == iota(55'000, kSamples)) << name;
  }
}

TEST_F(Orders, AShuffleDependsOnNeitherFilesNorRanksAndResumesAnywhere) {
  for (const int64_t window : {7000, 100'000}) {
    job.train.shuffle_window = window;
    const IdList both = ids_of(from("shards"), {.batches = 24, .shuffles = true});
    EXPECT_TRUE(in_order({both.begin() + kSamples, both.end()}) == iota(0, kSamples));
    EXPECT_FALSE(std::equal(both.begin(), both.begin() + 100, both.begin() + kSamples));
    for (const auto& [name, ranks, done] :
         {std::tuple("text", 1, 0), {"gzip", 3, 5}, {"parts", 17, 11}, {"shards", 2, 13}}) {
      EXPECT_TRUE(ids_of(from(name), {24, done, true}, ranks) ==
                  IdList(both.begin() + int64_t{done} * 5000, both.end()))
          << name << " in windows of " << window;
    }
  }
}

TEST_F(Orders, ARandomHoldoutIsSpreadOverTheDataAndNeverTrainedOn) {
  job.data.holdout = 0.25;
  job.data.holdout_from = HoldoutFrom::kRandom;
  job.train.shuffle_window = 7000;
  const IdList held = ids_of(from("shards"), {3}, 1, &JobData::eval);
  EXPECT_NEAR(std::ranges::count_if(held, [](int64_t id) { return id % 2 == 1; }), 7500, 300);
  EXPECT_EQ(std::ranges::count_if(held, [](int64_t id) { return id < 20'000; }), 5000);
  ++job.embeddings.seed;
  for (const char* name : {"gzip", "parts"}) {
    EXPECT_TRUE(ids_of(from(name), {3}, 2, &JobData::eval) == held);
    IdList all = ids_of(from(name), {.batches = 9, .shuffles = true}, 3);
    all.insert(all.end(), held.begin(), held.end());
    EXPECT_TRUE(in_order(all) == iota(0, kSamples));
  }
}

}  // namespace
}  // namespace tbe::test
