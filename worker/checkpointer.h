// Saves a run's model, tells a healthy one from one that has diverged, and ends a run on an error.
#pragma once

#include "worker/reporter.h"

namespace tbe {

/// All methods but `is_due` are collective.
class Checkpointer {
 public:
  Checkpointer(Run& run, Reporter& reporter) : run_(run), reporter_(reporter) { wind_clock(); }

  /// Whether `checkpoint.every_seconds` have passed. Only rank 0 ever says so.
  bool is_due() const;
  /// Both return what they did, in words. `save` is for a run that may go on after an Error on
  /// every rank: it also warns of that error, and starts the clock again.
  std::string write();
  std::string save();
  /// The disk may have room again by the next time, and ending the job would lose more.
  void try_to_save();
  /// Ends the job on an error that every rank has. It saves the model if that is healthy, and
  /// throws the error with what became of the run.
  [[noreturn]] void end_with(const Error& error);

 private:
  void wind_clock();
  void try_latest_batch();
  std::string set_diverged_aside();

  Run& run_;
  Reporter& reporter_;
  int64_t failed_save_step_ = -1;
  std::chrono::steady_clock::time_point next_save_;
};

}  // namespace tbe
