// AUC and log loss, in fixed memory.
#pragma once

#include <cstdint>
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

class Scores {
 public:
  static constexpr size_t kBins = 1 << 18;
  /// With the copy that adding up the ranks takes.
  static constexpr double kBytes = 4 * kBins * sizeof(double);

  void add(float logit, float label);

  /// The scores of several ranks are the sums of theirs.
  std::span<double> sums() { return sums_; }

  Evaluation evaluation() const;

 private:
  /// The count of each label in each bin of the logit, then the loss.
  std::vector<double> sums_ = std::vector<double>(2 * kBins + 1);
};

}  // namespace tbe
