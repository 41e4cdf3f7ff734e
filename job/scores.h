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
  /// The AUC exists only if both labels occur.
  std::optional<double> auc;
  double logloss = 0;
  int64_t samples = 0;
};

/// Counts how many numbers of a stream lie below a bound. It keeps up to half a million numbers.
/// Beyond that it keeps every second one at twice the weight, and so on. Each halving puts the
/// counts off by at most two in a million of all numbers.
class RankSketch {
 public:
  void add(uint32_t number, size_t level = 0);
  /// Call this after the last `add` and before `count_below`.
  void sort();
  double count_below(uint64_t bound) const;

 private:
  std::vector<std::vector<uint32_t>> levels_;
};

class Scores {
 public:
  /// The memory for a million samples, including the counts that the ranks add up.
  static constexpr double kBytes = 8 << 20;

  void add(float logit, float label);

  /// `sum` replaces each count by its sum over all ranks. `evaluation` is collective if `sum` is.
  using Sum = std::function<void(std::span<double>)>;
  Evaluation evaluation(const Sum& sum = [](std::span<double>) {});

 private:
  double ordered_pairs(double all_pairs, const Sum& sum) const;

  /// The index is the label.
  std::array<RankSketch, 2> logits_;
  double loss_ = 0;
};

}  // namespace tbe
