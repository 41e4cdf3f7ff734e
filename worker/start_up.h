// How a run begins: it plans, counts the data, allocates, and restores what there is to restore.
#pragma once

#include "worker/reporter.h"

namespace tbe {

struct Start {
  /// Where the model comes from, unless it is new.
  std::string origin;
  /// The folder holds this very job, finished. Nothing in it has changed, and nothing is left to
  /// do.
  bool was_finished = false;
  /// The run was saved between a step that is to be logged and that step's line in the history.
  bool owes_a_line = false;
  /// The checkpoint that `--init-from` has taken, if it has.
  std::optional<Checkpoint> source{};
};

/// Collective. Cheap checks come first, and no file changes until all have passed. Throws Stopped
/// if the job is told to stop meanwhile.
Start start_up(Run& run, LoadedJob loaded, Reporter& reporter);

/// Its last part, which takes up the run's latest checkpoint or the one that `--init-from` names.
Start restore_run(Run& run, const RunInput& input, const LoadedJob& loaded, bool resumes);

}  // namespace tbe
