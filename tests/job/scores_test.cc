#include "job/scores.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace tbe {
namespace {

TEST(Scoring, AucAgreesWithCountingPairsEvenWhereLogitsLieClose) {
  for (const auto& [centre, spread] :
       {std::pair(0.0F, 2.0F), {-7.0F, 0.3F}, {0.0F, 0.001F}, {-4.0F, 1e-4F}}) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::array<std::vector<float>, 2> by_label;
    Scores scores;
    double loss = 0;
    for (int i = 0; i < 3000; ++i) {
      const int label = i % 5 == 0 ? 1 : 0;
      const float logit = by_label[label].emplace_back(centre + spread * (normal(random) + label));
      scores.add(logit, label);
      loss += std::log(1 + std::exp(label == 1 ? -double{logit} : logit));
    }
    double ordered = 0;
    for (const float positive : by_label[1]) {
      for (const float negative : by_label[0])
        ordered += positive > negative ? 1 : positive == negative ? 0.5 : 0;
    }
    const Evaluation result = scores.evaluation();
    EXPECT_NEAR(result.auc.value_or(0), ordered / (600 * 2400), 1e-12);
    EXPECT_NEAR(result.logloss, loss / 3000, 1e-9);
    EXPECT_EQ(result.samples, 3000);
  }
}

TEST(Scoring, AucOfMoreSamplesThanAreKeptStaysNearTheExactOne) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  std::array<std::vector<float>, 2> by_label;
  Scores scores;
  for (int i = 0; i < 3'000'000; ++i) {
    const int label = i % 4 == 0 ? 1 : 0;
    scores.add(by_label[label].emplace_back(-4 + 0.01F * (normal(random) + label)), label);
  }
  std::ranges::sort(by_label[0]);
  double ordered = 0;
  for (const float positive : by_label[1]) {
    const auto equal = std::ranges::equal_range(by_label[0], positive);
    ordered += (equal.begin() - by_label[0].begin()) + equal.size() / 2.0;
  }
  const Evaluation result = scores.evaluation();
  EXPECT_NEAR(result.auc.value_or(0), ordered / 750'000 / 2'250'000, 1e-5);
  EXPECT_EQ(result.samples, 3'000'000);
}

TEST(Scoring, TiesCountHalfAndOneLabelAloneHasNoAuc) {
  Scores scores;
  scores.add(1e30F, 1);
  EXPECT_FALSE(scores.evaluation().auc);
  scores.add(1e30F, 0);
  EXPECT_EQ(scores.evaluation().auc, 0.5);
}

}  // namespace
}  // namespace tbe
