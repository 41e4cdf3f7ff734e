// The figures of an evaluation, but for those by group. The AUC is exact for up to 30,000 samples,
// and within 1e-4 for any number.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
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

class Scores {
 public:
  /// The memory for half a million samples, including the counts that the ranks add up.
  static constexpr double kBytes = 8 << 20;

  void add(float logit, float label, float weight = 1);

  /// `sum` replaces each count by its sum over all ranks. `evaluation` is collective if `sum` is.
  using Sum = std::function<void(std::span<double>)>;
  Evaluation evaluation(const Sum& sum = [](std::span<double>) {});

 private:
  double ordered_pairs(double all_pairs, const Sum& sum) const;

  /// The index is the label.
  std::array<RankSketch, 2> logits_;
  double loss_ = 0;
  double samples_ = 0;
  /// For each narrow range of logits: the weights of both labels, and the weighted sum of the
  /// scores.
  static constexpr size_t kRanges = 1024;
  std::vector<double> ranges_ = std::vector<double>(3 * kRanges);
};

}  // namespace tbe
