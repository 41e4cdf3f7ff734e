// One rank's part of a run: its model, its data, and how far it has come. The trainer, the
// evaluator, the checkpointer and the reporter all work on it.
#pragma once

#include "data/dataset.h"
#include "job/journal.h"
#include "job/run_folder.h"
#include "worker/health.h"
#include "worker/model.h"
#include "worker/train.h"

namespace tbe {

struct Run {
  /// Collective.
  Run(Job given, TrainOptions train_options, Supervision& watched_by,
      const std::shared_ptr<Communicator>& communicator);

  int64_t step() const { return activity.step; }
  bool is_saved() const { return saved_step == step(); }
  Job job_now() const { return changed(job, journal.in_force(step())); }
  /// Throws NumericError on every rank if this loss shows that the model has diverged.
  void check_loss(double mean_loss);
  /// Collective. Adds up the ranks' `trained_digest`.
  uint64_t digest_of_all_ranks();
  /// Tells the evaluation data from any other.
  std::string eval_identity() const;

  /// The job as it was given, without what `tbe set` has changed.
  Job job;
  TrainOptions options;
  Supervision& supervision;
  Activity& activity = *supervision.activity();
  Context context;
  Peers& peers = context.peers();
  RunFolder folder{options.out};
  JobData data;
  int64_t steps = 0;
  std::unique_ptr<Model> model;
  Journal journal;
  Status status;
  Health health;

  /// The batch that was staged last. A save scores it, to see whether the model is healthy.
  const Samples* latest_batch = nullptr;
  /// The step at which bad data ended an earlier start in the first epoch, or -1.
  int64_t bad_data_step = -1;
  /// This rank's part of TrainedData::digest, and its positive samples since the status was
  /// updated.
  uint64_t trained_digest = 0;
  double positives = 0;

  KnownCheckpoints known_checkpoints;
  int64_t saved_step = -1;
  /// It is false in the middle of a step, and once the model has diverged.
  bool may_save = true;
  /// The replays of CUDA graphs that the saves' scoring has caused.
  int64_t save_replays = 0;
};

}  // namespace tbe
