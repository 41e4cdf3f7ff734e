#include "tbe/predictor.h"

#include <gtest/gtest.h>

#include <thread>

#include "tbe/tbe.h"

namespace tbe {
namespace {

using Texts = std::vector<std::string_view>;

constexpr const char* kRun = TBE_FIXTURES "/run-v2/run";

// The first two held-out rows of the fixture, whose scores its scores.csv has.
struct Predictors : testing::Test {
  Predictor predictor{kRun};
  Texts user = {"3e+05"};
  Texts towns = {"Sète", "Köln"};
  Texts tags = {"1|2", "1|2"};
  Texts prices = {"$72", "$78"};
  std::vector<Column> columns = {{.name = "user", .values = user, .is_constant = true},
                                 {"town", towns},
                                 {"tags", tags},
                                 {"price", prices}};
};

TEST_F(Predictors, GiveTheScoresOfPredictForTextAndForNumbers) {
  EXPECT_EQ(predictor.step(), 7);
  EXPECT_EQ(predictor.columns(), (std::vector<std::string>{"price", "user", "town", "tags"}));
  const std::vector<float> scores = predictor.score(columns);
  ASSERT_EQ(scores.size(), 2);
  EXPECT_NEAR(scores[0], 0.4969524, 1e-5);
  EXPECT_NEAR(scores[1], 0.4807416, 1e-5);

  const std::vector<uint64_t> user_numbers = {300'000, 300'000};
  const std::vector<int64_t> tag_numbers = {1, 2, 1, 9, 2};
  const std::vector<int64_t> offsets = {0, 2, 5};
  const std::vector<uint8_t> is_null = {0, 0, 0, 1, 0};
  const std::vector<float> price_numbers = {72, 78};
  EXPECT_EQ(predictor.score(std::vector<Column>{{"price", price_numbers},
                                                {"tags", tag_numbers, offsets, is_null},
                                                {"unknown", tags},
                                                {"user", user_numbers},
                                                columns[1]}),
            scores);
}

TEST_F(Predictors, RefuseColumnsThatDoNotAddUp) {
  for (const std::vector<int64_t>& offsets :
       {std::vector<int64_t>{0, 1, 3}, {-1, 1, 2}, {0, 2, 1}, {0, 2}}) {
    columns[2].offsets = offsets;
    EXPECT_THROW(predictor.score(columns), InputError);
  }
  const std::vector<uint8_t> too_few = {0};
  columns[2] = {.name = "tags", .values = tags, .is_null = too_few};
  EXPECT_THROW(predictor.score(columns), InputError);
  columns[2] = {.name = "tags", .values = tags, .is_constant = true};
  EXPECT_THROW(predictor.score(columns), InputError);
  columns[2] = columns[0];
  EXPECT_THROW(predictor.score(columns), InputError);
}

TEST_F(Predictors, ServeManyThreads) {
  const std::vector<float> expected = predictor.score(columns);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int request = 0; request < 200; ++request) {
        ASSERT_EQ(predictor.score(columns), expected);
        ASSERT_FALSE(predictor.refresh());
      }
    });
  }
}

TEST(PredictorsInC, CheckTheirArguments) {
  tbe_predictor* predictor = nullptr;
  EXPECT_EQ(tbe_predictor_open(nullptr, &predictor), TBE_INPUT_ERROR);
  ASSERT_EQ(tbe_predictor_open(kRun, &predictor), TBE_OK);
  const char* missing = nullptr;
  std::vector<tbe_column> columns;
  for (const char* name : {"user", "town", "tags", "price"})
    columns.push_back({name, TBE_TEXTS, static_cast<const void*>(&missing), 1, {}, 0, {}, 0});
  float score = -1;
  EXPECT_EQ(tbe_predictor_score(predictor, columns.data(), 4, &score, 0), TBE_INPUT_ERROR);
  EXPECT_EQ(tbe_predictor_score(predictor, columns.data(), 4, nullptr, 1), TBE_INPUT_ERROR);
  EXPECT_EQ(tbe_predictor_score(predictor, columns.data(), 3, &score, 1), TBE_INPUT_ERROR);
  EXPECT_EQ(tbe_predictor_score(nullptr, columns.data(), 4, &score, 1), TBE_INPUT_ERROR);
  EXPECT_EQ(score, -1);
  EXPECT_EQ(tbe_predictor_score(predictor, columns.data(), 4, &score, 1), TBE_OK);
  EXPECT_GT(score, 0);
  int changed = -1;
  EXPECT_EQ(tbe_predictor_refresh(predictor, &changed), TBE_OK);
  EXPECT_EQ(changed, 0);
  EXPECT_EQ(tbe_predictor_step(predictor), 7);
  tbe_predictor_free(predictor);
}

}  // namespace
}  // namespace tbe
