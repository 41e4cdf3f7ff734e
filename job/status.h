// How far a run has come.
#pragma once

#include <cstdint>
#include <optional>

#include "job/evaluation.h"

namespace tbe {

/// The checkpoint that has done best on the evaluation data.
struct Best {
  int64_t step = 0;
  Evaluation evaluation;
  /// Tells that data from any other.
  std::string data;
};

/// How far a run that follows has come in its ledger: the entry that it has begun last.
struct LedgerPlace {
  int64_t serial = 0;
  /// The run's steps before that entry's, less those that the file had before the entry.
  int64_t first_step = 0;
};

/// The last step of a run that has none.
constexpr int64_t kNoEnd = INT64_MAX;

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
  /// The sums of the loss and of the samples' weights since `logged_step`.
  double unlogged_loss = 0;
  double unlogged_samples = 0;
  double learning_rate = 0;
  /// The time spent on training, without start-up, evaluation, checkpoints and pauses.
  double seconds = 0;
  std::optional<Evaluation> evaluation;
  /// Only a job that stops early or learns its holdout has these two. `reviewed_step` is the latest
  /// whose evaluation has been held against the best.
  std::optional<Best> best{};
  int64_t reviewed_step = 0;
  /// The step after which the run went back to its best model to learn the holdout, if it has.
  std::optional<int64_t> holdout_step{};
  /// Only a run that follows has this. Its `evaluation` holds the running figures.
  std::optional<LedgerPlace> file{};

  double samples_per_second() const { return static_cast<double>(samples) / seconds; }
  /// The updates that the model has had. It lacks those that going back to the best has undone.
  int64_t updates() const {
    return step - skipped_updates - (holdout_step && best ? *holdout_step - best->step : 0);
  }
};

}  // namespace tbe
