#include "launcher/history.h"

#include <fstream>

namespace tbe {
namespace {

size_t stride_for(size_t count) { return count / History::kMostPoints + 1; }

}  // namespace

void History::catch_up() {
  std::ifstream lines(file_);
  std::string line;
  if (read_ > 0 && !(lines.seekg(read_ - std::ssize(last_line_) - 1) && std::getline(lines, line) &&
                     line == last_line_)) {
    *this = History(file_);
    lines = std::ifstream(file_);
  }
  // A line without its end is still being written.
  while (std::getline(lines, line) && !lines.eof()) {
    read_ += std::ssize(line) + 1;
    last_line_ = line;
    try {
      add(nlohmann::json::parse(line));
    } catch (const nlohmann::json::exception&) {  // NOLINT(*-empty-catch): the others are of use
    }
  }
}

void History::add(const nlohmann::json& line) {
  const Point point{line.at("step"), line.at("samples"), line.at("seconds"), line.at("loss")};
  // A step may be logged again, with its evaluation.
  if (points_.empty() || point.samples > points_.back().samples) points_.push_back(point);
  if (!line.contains("eval")) return;
  evaluations_.push_back({point.step, line["eval"].at("auc"), line["eval"].at("logloss")});
  latest_evaluation_ = line["eval"];
}

nlohmann::json History::curves() {
  catch_up();
  nlohmann::json loss = nlohmann::json::array();
  nlohmann::json speed = nlohmann::json::array();
  Point start;
  Point before;
  double loss_sum = 0;
  for (size_t i = 0; i < points_.size(); before = points_[i++]) {
    const Point& point = points_[i];
    loss_sum += point.loss * (point.samples - before.samples);
    if ((i + 1) % stride_for(points_.size()) != 0 && i + 1 < points_.size()) continue;
    const double samples = point.samples - start.samples;
    loss.push_back({point.step, std::exchange(loss_sum, 0) / samples});
    speed.push_back({point.step, samples / (point.seconds - start.seconds)});
    start = point;
  }
  nlohmann::json auc = nlohmann::json::array();
  nlohmann::json logloss = nlohmann::json::array();
  for (size_t i = 0; i < evaluations_.size(); ++i) {
    if ((evaluations_.size() - 1 - i) % stride_for(evaluations_.size()) != 0) continue;
    auc.push_back({evaluations_[i][0], evaluations_[i][1]});
    logloss.push_back({evaluations_[i][0], evaluations_[i][2]});
  }
  const nlohmann::json latest = nlohmann::json::parse(last_line_, nullptr, false);
  return {{"loss", loss},
          {"samples_per_second", speed},
          {"eval_auc", auc},
          {"eval_logloss", logloss},
          {"latest_eval", latest_evaluation_},
          {"latest", latest.is_object() ? latest : nlohmann::json()}};
}

}  // namespace tbe
