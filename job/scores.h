// The figures of an evaluation, but for those by group. The AUC is exact for up to 30,000 samples,
// and within 1e-4 for any number.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "job/evaluation.h"

namespace tbe {

/// Adds up the weight of the numbers of a stream that lie between bounds. It keeps up to half a
/// million numbers. Beyond that it merges neighbours in pairs, and so on. With equal weights, each
/// halving puts the sums off by at most two in a million of the whole.
class RankSketch {
 public:
  struct Item {
    uint32_t number;
    float weight;
  };

  void add(Item item, size_t level = 0);
  /// Call this after the last `add` and before `weights_in`.
  void sort();
  /// The weight in each of the ranges of this width that have these starts, which rise.
  std::vector<double> weights_in(std::span<const uint64_t> starts, uint64_t width) const;

 private:
  std::vector<std::vector<Item>> levels_;
};

/// Replaces each count by its sum over all ranks. A call that takes it is collective if this is.
using SumOverRanks = std::function<void(std::span<double>)>;

/// The sums of some samples, by narrow ranges of their logits.
class ScoreHistogram {
 public:
  void add(float logit, float label, float weight);
  /// Multiplies the weight of all samples so far.
  void fade(double factor);
  ScoreHistogram summed(const SumOverRanks& sum) const;

  /// The weight of all pairs of a positive and a negative.
  double pairs() const;
  /// For the AUC, a pair within one range counts half.
  Evaluation evaluation() const;

  std::string text() const;
  static ScoreHistogram of_text(const std::string& text);

 private:
  static constexpr size_t kRanges = 1024;

  std::span<const double> ranges() const { return std::span(sums_).first(3 * kRanges); }
  std::array<double, 3> totals() const;

  /// For each range: the weights of both labels, and the weighted sum of the scores. Then come the
  /// loss and the number of samples.
  std::vector<double> sums_ = std::vector<double>(3 * kRanges + 2);
};

class Scores {
 public:
  /// The memory for half a million samples, including the counts that the ranks add up.
  static constexpr double kBytes = 8 << 20;

  void add(float logit, float label, float weight = 1);
  Evaluation evaluation(const SumOverRanks& sum = [](std::span<double>) {});

 private:
  double ordered_pairs(double all_pairs, const SumOverRanks& sum) const;

  /// The index is the label.
  std::array<RankSketch, 2> logits_;
  ScoreHistogram histogram_;
};

}  // namespace tbe
