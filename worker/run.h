// One rank's part of a run: its model, its data, and how far it has come. The trainer, the
// evaluator, the checkpointer and the reporter all work on it.
#pragma once

#include "data/dataset.h"
#include "job/journal.h"
#include "job/run_folder.h"
#include "runtime/checkpoint/saver.h"
#include "worker/health.h"
#include "worker/model.h"
#include "worker/train.h"

namespace tbe {

struct FileCounts {
  int64_t set_aside = 0;
  int64_t waiting = 0;

  bool operator==(const FileCounts&) const = default;
};

struct Run {
  /// Collective.
  Run(Job given, TrainOptions train_options, Supervision& watched_by,
      const std::shared_ptr<Communicator>& communicator);

  int64_t step() const { return activity.step; }
  bool is_saved() const { return saved_step == step(); }
  Job job_now() const { return changed(job, journal.in_force(step())); }
  /// Throws NumericError on every rank if this loss shows that the model has diverged.
  void check_loss(double mean_loss);
  /// These two are collective.
  uint64_t sum_over_ranks(uint64_t digest);
  ScoreHistogram running_scores();
  /// Both tell the evaluation data from any other. The second is the same for its copies too.
  std::string eval_identity() const;
  std::string eval_contents() const;

  // A run takes the steps of its training data until it ends or stops early, and then any steps of
  // its holdout. These tell, by the job's settings, what is in store for a run of some status.

  /// Whether the run keeps the checkpoint that does best on the evaluation data.
  bool keeps_best() const { return job.train.patience > 0 || job.train.learn_holdout; }
  /// It is 0 if only the end is evaluated.
  int64_t eval_every_steps() const;
  bool has_lost_patience(const Status& at) const;
  int64_t last_training_step(const Status& at) const;
  int64_t last_step(const Status& at) const;

  /// The job as it was given, without what `tbe set` has changed.
  Job job;
  TrainOptions options;
  Supervision& supervision;
  Activity& activity = *supervision.activity();
  Context context;
  Peers& peers = context.peers();
  RunFolder folder{options.out};
  JobData data;
  /// The digest of all evaluation samples.
  uint64_t eval_digest = 0;
  /// The steps of the training data if the run does not stop early, and the last step of all.
  int64_t planned_steps = 0;
  int64_t steps = 0;
  std::unique_ptr<Model> model;
  Journal journal;
  Status status;
  Health health;
  /// What `tbe status` shows of the files of a job that follows.
  FileCounts files;

  /// The batch that was staged last. A save scores it, to see whether the model is healthy.
  const Samples* latest_batch = nullptr;
  /// The step at which bad data ended an earlier start in the first epoch, or -1.
  int64_t bad_data_step = -1;
  /// This rank's part of TrainedData::digest, and the weight of its samples and of its positive
  /// ones since the status was updated.
  uint64_t trained_digest = 0;
  double weight = 0;
  double positives = 0;

  Saver saver{context};
  int64_t saved_step = -1;
  /// It is false in the middle of a step, and once the model has diverged.
  bool may_save = true;
  /// The replays of CUDA graphs that the saves' scoring has caused.
  int64_t save_replays = 0;
};

}  // namespace tbe
