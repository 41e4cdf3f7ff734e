// The CSV file that `tbe-worker predict` writes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tbe {

constexpr std::string_view kScoreColumn = "score";

class ScoreLines {
 public:
  /// Unless the keys are to stay `raw`, one that a spreadsheet would run as a formula gets a '
  /// before it.
  explicit ScoreLines(bool raw) : raw_(raw) {}

  void add_key(std::string_view key);
  /// Each ends the line.
  void add_score(float score);
  void add_heading();

  /// The text since the last call.
  std::string take();
  /// How many keys have got a '.
  int64_t guarded() const { return guarded_; }

 private:
  bool raw_;
  std::string text_;
  int64_t guarded_ = 0;
};

/// Whether a file that starts so has this header, and scores below it.
bool holds_scores(std::string_view start, std::string_view header);

}  // namespace tbe
