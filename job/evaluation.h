// How good some scores are (docs/evaluation.md has the definitions).
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace tbe {

/// A range of scores: its mean score, its rate of positives, and its share of all samples.
struct CalibrationBin {
  double score = 0;
  double rate = 0;
  double share = 0;
};

struct Evaluation {
  /// The optional figures exist only if both labels occur.
  std::optional<double> auc;
  double logloss = 0;
  int64_t samples = 0;
  std::optional<double> normalized_entropy{};
  std::optional<double> calibration{};
  std::vector<CalibrationBin> bins{};
  /// These two are of the groups that have both labels.
  std::optional<double> group_auc{};
  int64_t groups = 0;

  nlohmann::ordered_json json() const;
  static Evaluation of(const nlohmann::ordered_json& json);
  /// The figures in one line, with so many digits.
  std::string text(int digits) const;
};

}  // namespace tbe
