// AUC and log loss. The AUC is exact for up to 30,000 samples, and within 1e-4 for any number.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace tbe {

struct Evaluation {
  /// There is none unless both labels occur.
  std::optional<double> auc;
  double logloss = 0;
  int64_t samples = 0;
};

/// Counts how many of a stream of numbers lie below a bound. It keeps up to half a million. Beyond
/// that it keeps every second one at twice the weight, and so on, which each time puts the counts
/// off by at most two in a million of all numbers.
class RankSketch {
 public:
  void add(uint32_t number, size_t level = 0);
  /// Must come between `add` and `count_below`.
  void sort();
  double count_below(uint64_t bound) const;

 private:
  std::vector<std::vector<uint32_t>> levels_;
};

class Scores {
 public:
  /// For a million samples, with the counts that the ranks add up.
  static constexpr double kBytes = 8 << 20;

  void add(float logit, float label);

  /// Collective if `sum` is: it replaces each count by the sum over all ranks.
  using Sum = std::function<void(std::span<double>)>;
  Evaluation evaluation(const Sum& sum = [](std::span<double>) {});

 private:
  double ordered_pairs(double all_pairs, const Sum& sum) const;

  /// By label.
  std::array<RankSketch, 2> logits_;
  double loss_ = 0;
};

}  // namespace tbe
