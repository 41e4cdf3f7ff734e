// Saves a run's model, tells a healthy one from one that has diverged, and ends a run on an error.
#pragma once

#include "worker/reporter.h"

namespace tbe {

/// All methods but `is_due` and `wake` are collective.
class Checkpointer {
 public:
  Checkpointer(Run& run, Reporter& reporter) : run_(run), reporter_(reporter) {}

  /// Whether `checkpoint.every_seconds` have passed. Only rank 0 ever says so.
  bool is_due(bool is_idle = false) const;
  /// Says that training goes on after a wait, which then does not count towards the next save.
  void wake();
  /// Saves the model unless that has been done.
  void ensure_saved();
  /// Both return what they did, in words. `save` is for a run that may go on after an Error on
  /// every rank: it also warns of that error, and starts the clock again.
  std::string write();
  std::string save();
  /// The disk may have room again by the next time, and ending the job would lose more.
  void try_to_save();
  /// The same, but training may go on while the files are written. `poll` commits the checkpoint
  /// once they are, and `finish_save` waits for that. Any other save does so first.
  void start_save();
  void poll();
  void finish_save();
  /// Ends the job on an error that every rank has. It saves the model if that is healthy, and
  /// throws the error with what became of the run.
  [[noreturn]] void end_with(const Error& error);

 private:
  void wind_clock() { last_save_ = std::chrono::steady_clock::now(); }
  void try_latest_batch();
  void begin(double spare_bytes);
  std::string commit();
  template <class Part>
  auto telling_of_failure(const Part& part);
  template <class Part>
  void warning_of_failure(const Part& part);
  std::string set_diverged_aside();

  Run& run_;
  Reporter& reporter_;
  /// The latest save that has begun.
  struct Begun {
    int64_t step = -1;
    Retention retention{};
    Stopwatch watch{};
    /// The time for which it has kept the run from training.
    double standstill = 0;
  };
  Begun begun_;
  int64_t failed_save_step_ = -1;
  std::chrono::steady_clock::time_point last_save_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point woke_;
};

}  // namespace tbe
