// The curves of a run, from its history.jsonl. That file may grow, and a restart may truncate it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tbe {

class History {
 public:
  static constexpr size_t kMostPoints = 240;

  explicit History(std::filesystem::path file) : file_(std::move(file)) {}

  /// Reads any new lines. Returns `loss`, `samples_per_second`, `eval_auc` and `eval_logloss` as
  /// lists of [step, value], in which neighbouring lines are averaged, the `latest` line, and the
  /// `latest_eval`.
  nlohmann::json curves();

 private:
  struct Point {
    double step = 0;
    double samples = 0;
    double seconds = 0;
    double loss = 0;
  };

  void catch_up();
  void add(const nlohmann::json& line);

  std::filesystem::path file_;
  /// The number of bytes read, and the last line read. A change in that line reveals a truncation.
  int64_t read_ = 0;
  std::string last_line_;
  std::vector<Point> points_;
  std::vector<nlohmann::json> evaluations_;
  nlohmann::json latest_evaluation_;
};

}  // namespace tbe
