// Shows a run on standard output: a bar on a terminal, and plain lines anywhere else.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "job/status.h"

namespace tbe {

enum class ProgressStyle { kAuto, kBar, kLines, kNone };

class Progress {
 public:
  /// Unless `every_line` is set, lines come each tenth of the run and at most half a minute apart.
  Progress(ProgressStyle style, int64_t total_steps, bool every_line);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_bar(); }

  void show(const Status& status);
  void end_at(int64_t step) { total_steps_ = step; }
  /// A line of its own, between the figures.
  void tell(const std::string& text);

 private:
  void show_following(const Status& status, const Evaluation& running);
  void draw_bar(const Status& status);
  void end_bar();

  ProgressStyle style_;
  int64_t total_steps_;
  bool every_line_;
  bool bar_open_ = false;
  Status shown_;
  std::chrono::steady_clock::time_point next_line_;
};

}  // namespace tbe
