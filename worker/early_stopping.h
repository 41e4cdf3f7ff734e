// Keeps the checkpoint that does best on the evaluation data, and ends a run that has stopped
// improving.
#pragma once

#include "worker/checkpointer.h"

namespace tbe {

/// All methods are collective, and are only for a run that `keeps_best`.
class EarlyStopping {
 public:
  EarlyStopping(Run& run, Reporter& reporter, Checkpointer& checkpointer, const RunInput& input)
      : run_(run), reporter_(reporter), checkpointer_(checkpointer), input_(input) {}

  /// Makes sure that the best checkpoint of a resumed run is still there, and that its figures are
  /// of this job's evaluation data.
  void take_up();
  /// Evaluates the model. It saves one that is the best so far, or that the training ends with.
  void review();
  /// Puts the best model back in place of the present one. No step may be staged.
  void go_back_to_best();

 private:
  bool is_better(const Evaluation& now) const;
  /// Returns false, and changes nothing, if that step has no sound checkpoint.
  bool load(int64_t step);

  Run& run_;
  Reporter& reporter_;
  Checkpointer& checkpointer_;
  const RunInput& input_;
};

}  // namespace tbe
