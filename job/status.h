// How far a run has come.
#pragma once

#include <cstdint>
#include <optional>

#include "job/scores.h"

namespace tbe {

/// The totals of all ranks, at a step that is logged or saved.
struct Status {
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t samples = 0;
  /// The ids in training batches that lay outside their table.
  int64_t bad_ids = 0;
  int64_t skipped_updates = 0;
  /// The latest logged step, and the mean loss between it and the one before.
  int64_t logged_step = 0;
  double loss = 0;
  /// The sums of the loss and of the samples since `logged_step`.
  double unlogged_loss = 0;
  int64_t unlogged_samples = 0;
  double learning_rate = 0;
  /// The time spent on training, without start-up, evaluation, checkpoints and pauses.
  double seconds = 0;
  std::optional<Evaluation> evaluation;

  double samples_per_second() const { return static_cast<double>(samples) / seconds; }
};

}  // namespace tbe
