#include "job/scores.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "job/group_scores.h"
#include "tests/support/ranks.h"

namespace tbe::test {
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

struct Scored {
  float logit;
  float label;
  float weight;
  uint64_t group;
};

// The logits are too high by 0.5, and many of them tie.
std::vector<Scored> weighted_samples() {
  std::mt19937 random(3);
  std::vector<Scored> all(2000);
  for (Scored& each : all) {
    each.logit = static_cast<float>(random() % 400) / 100 - 2;
    each.label = std::bernoulli_distribution(1 / (1 + std::exp(0.5 - each.logit)))(random) ? 1 : 0;
    each.weight = static_cast<float>(random() % 4) / 2;
    each.group = random() % 300;
  }
  return all;
}

// NaN without both labels.
double auc_by_pairs(const std::vector<Scored>& samples) {
  double ordered = 0;
  double pairs = 0;
  for (const Scored& a : samples) {
    for (const Scored& b : samples) {
      const double weight = a.label > b.label ? a.weight * b.weight : 0;
      ordered += weight * (a.logit > b.logit ? 1 : a.logit == b.logit ? 0.5 : 0);
      pairs += weight;
    }
  }
  return ordered / pairs;
}

TEST(Scoring, WeightedFiguresAgreeWithTheirDefinitions) {
  Scores scores;
  double weight = 0;
  double positives = 0;
  double expected = 0;
  double loss = 0;
  for (const Scored& each : weighted_samples()) {
    scores.add(each.logit, each.label, each.weight);
    const double score = 1 / (1 + std::exp(-double{each.logit}));
    weight += each.weight;
    positives += each.weight * each.label;
    expected += each.weight * score;
    loss -= each.weight * std::log(each.label == 1 ? score : 1 - score);
  }
  const Evaluation result = scores.evaluation();
  const double rate = positives / weight;
  const double entropy = -rate * std::log(rate) - (1 - rate) * std::log(1 - rate);
  EXPECT_NEAR(result.auc.value_or(0), auc_by_pairs(weighted_samples()), 1e-9);
  EXPECT_NEAR(result.logloss, loss / weight, 1e-9);
  EXPECT_NEAR(result.normalized_entropy.value_or(0), loss / weight / entropy, 1e-9);
  EXPECT_NEAR(result.calibration.value_or(0), expected / positives, 1e-9);
  ASSERT_EQ(result.bins.size(), 10);
  for (const CalibrationBin& bin : result.bins) {
    EXPECT_NEAR(bin.share, 0.1, 0.02);
    EXPECT_NEAR(bin.rate, 1 / (1 + std::exp(0.5) * (1 / bin.score - 1)), 0.1);
  }
}

TEST(Scoring, TheAucByGroupIsTheWeightedMeanOverGroupsWithBothLabels) {
  const std::vector<Scored> all = weighted_samples();
  std::map<uint64_t, std::vector<Scored>> groups;
  for (const Scored& each : all) groups[each.group].push_back(each);
  groups.erase(0);
  std::erase_if(groups, [](const auto& group) { return std::isnan(auc_by_pairs(group.second)); });
  double sum = 0;
  double weight = 0;
  for (const auto& [id, members] : groups) {
    for (const Scored& each : members) {
      sum += each.weight * auc_by_pairs(members);
      weight += each.weight;
    }
  }
  for (const int ranks : {1, 3}) {
    on_threads(ranks, [&](const Comm& comm) {
      Peers peers(comm);
      GroupScores scores(peers);
      Samples own;
      std::vector<float> logits;
      for (size_t i = comm->rank(); i < all.size(); i += ranks) {
        logits.push_back(all[i].logit);
        own.labels.push_back(all[i].label);
        own.weights.push_back(all[i].weight);
        own.groups.push_back(all[i].group);
      }
      scores.add(own, logits);
      Evaluation result;
      scores.add_figures_to(result);
      EXPECT_EQ(result.groups, groups.size());
      EXPECT_NEAR(result.group_auc.value_or(0), sum / weight, 1e-9);
    });
  }
}

}  // namespace
}  // namespace tbe::test
