// Saves a run's model, tells a healthy one from one that has diverged, and ends a run on an error.
#pragma once

#include "worker/reporter.h"

namespace tbe {

/// Both methods are collective.
class Checkpointer {
 public:
  Checkpointer(Run& run, Reporter& reporter) : run_(run), reporter_(reporter) {}

  /// Returns what it did, in words. After an Error on every rank, the run may go on.
  std::string save();
  /// Ends the job on an error that every rank has. It saves the model if that is healthy, and
  /// throws the error with what became of the run.
  [[noreturn]] void end_with(const Error& error);

 private:
  void try_latest_batch();
  std::string set_diverged_aside();

  Run& run_;
  Reporter& reporter_;
  int64_t failed_save_step_ = -1;
};

}  // namespace tbe
