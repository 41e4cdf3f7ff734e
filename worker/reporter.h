// Tells how a run is going: on standard output, in its folder, in its metrics and to its launcher.
#pragma once

#include "worker/input.h"
#include "worker/run_metrics.h"
#include "worker/stopwatch.h"

namespace tbe {

/// All methods but `end_at`, `note`, `report` and `rest` are collective.
class Reporter {
 public:
  explicit Reporter(Run& run) : run_(run), metrics_(run.context) {}

  RunMetrics& metrics() { return metrics_; }
  /// Tells of a run that is ready to train, and writes its first files. `origin` says where its
  /// model came from. Returns true if it was saved between a logged step and that step's line.
  bool begin(const Plan& plan, const std::string& origin, bool resumes);
  /// Adds up the ranks' figures. The time from then until `rest` does not count as training.
  void update_status();
  void rest();
  /// Fixes the figures of this step's line, so that a checkpoint holds them.
  void close_line();
  /// Writes this step's line of the history. With an input, it evaluates the model for that line.
  void log(const RunInput* input);
  /// Moves the run's last step.
  void end_at(int64_t step);
  /// Writes what each rank has done since it started, for the page.
  void write_totals();
  void finish();

  /// Prints the text, and adds it to the run's events.
  void note(const std::string& kind, const std::string& text);
  /// Updates what the heartbeat tells the launcher.
  void report();

 private:
  Run& run_;
  RunMetrics metrics_;
  std::unique_ptr<Progress> progress_;
  Stopwatch watch_;
  int64_t totals_step_ = 0;
  std::chrono::steady_clock::time_point next_totals_;
  int64_t failed_roots_ = 0;
};

}  // namespace tbe
