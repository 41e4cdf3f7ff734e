// Which of 0 and -1 is a file's negative label. Beside 0, a -1 usually means that there is no
// label.
#pragma once

#include <cmath>

namespace tbe {

/// It is 0 if the file's first labels have one, and otherwise -1 if they have that.
struct NegativeLabel {
  static constexpr int kFirstLabels = 20'000;

  /// Returns whether later labels could still change it.
  bool see(double label) {
    if (label == 0 || label == -1) refused = -1 - label;
    return label != 0;
  }

  bool refuses(double label) const { return label == refused; }

  static constexpr const char* kRefusal =
      "the file has both of the labels 0 and -1. If -1 means that a sample has no label, leave "
      "those samples out; otherwise write 0 for it";

  /// It is NaN until one of the two has been seen.
  double refused = NAN;
};

}  // namespace tbe
