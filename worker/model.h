// The whole model on one rank: its shards of the tables, and its copy of the DLRM.
#pragma once

#include <vector>

#include "config/job.h"
#include "data/samples.h"
#include "dense/dlrm.h"
#include "job/plan.h"
#include "job/takeover.h"
#include "runtime/step/snapshot.h"
#include "worker/feed.h"
#include "worker/running_scores.h"

namespace tbe {

class Model {
 public:
  /// Not collective.
  Model(Context& context, const Job& job, const Plan& plan);

  Model(const Model&) = delete;
  ~Model() { engine_.context().exchange().quiesce(); }

  /// These are collective. `stage` takes a step's samples and sends their ids on their way, and
  /// `learn` takes the step that was staged first. Up to two may be staged, with the same results.
  void stage(const Samples& samples);
  void learn();
  void learn(const Samples& samples);
  /// The check for divergence that `stage` makes, for when there is nothing more to stage.
  void stop_if_diverged() { engine_.gradient_check().stop_if_diverged(); }
  /// Gives a logit for each sample, and changes nothing.
  std::vector<float> predict(const Samples& samples);
  int64_t staged() const { return staged_ - learned_; }

  /// The job may differ from the first in hyperparameters only.
  void reconfigure(const Job& job);
  /// These are `snapshot_of`, `take_snapshot` and `restore`, with the dense model beside the
  /// tables.
  Snapshot snapshot();
  Snapshot take_snapshot(Parent parent) {
    return tbe::take_snapshot(engine_, parent, dlrm_.arrays());
  }
  Loaded load(const std::filesystem::path& path, KnownCheckpoints& known, LoadOptions options);
  /// For a new job. It also gives the takeover of the checkpoint that it has taken.
  std::pair<Loaded, Takeover> take_over(const std::filesystem::path& path, const Job& job);

  /// The bytes of the host's memory that this rank may take for a while.
  double spare_memory() const;

  /// The sum of this rank's training losses since the last call.
  double take_loss() { return dlrm_.take_loss(); }
  /// This rank's part of the running figures. Only a job that follows has any.
  ScoreHistogram& running_scores() { return running_scores_.histogram(); }
  Skips skips() { return engine_.gradient_check().skips(); }
  /// `take_counts` gives these for this rank's steps since the last call.
  struct Counts {
    int64_t samples = 0;
    int64_t bad_ids = 0;
  };
  Counts take_counts() { return std::exchange(counts_, {}); }
  /// It counts those of all batches, learned from or not.
  int64_t bad_ids() const { return engine_.bad_ids(); }
  int64_t failed_roots() { return dlrm_.optimizer().failed_roots(); }
  StepMetrics& metrics() { return engine_.metrics(); }
  const KeyStore& keys() { return engine_.keys(); }
  /// Collective.
  KeyCounts key_counts(size_t table) { return engine_.keys(table).counts(); }

 private:
  struct MicroBatch {
    Feed::Inputs inputs;
    Handle prepared;
    Counts counts;
    int64_t global_samples = 0;
  };

  /// The result lasts until the next call.
  const Samples& micro_batch(const Samples& samples, int64_t index);
  size_t slot_of(int64_t step, int64_t index) const;
  void learn_from(int64_t index);
  void set_dense_clock();
  void take_dense_model(const Checkpoint& checkpoint, const Takeover& takeover,
                        const OptimizerConfig& optimizer);

  int64_t micro_batches_;
  ExchangeMode exchange_mode_;
  /// For a job that follows, its batch size. Otherwise it is 0.
  int64_t followed_batch_;
  Samples part_;
  Engine engine_;
  Dlrm dlrm_;
  /// These two are by slot. The feed has one more, for `predict`.
  std::vector<MicroBatch> slots_;
  Feed feed_;
  RunningScores running_scores_;
  int64_t staged_ = 0;
  int64_t learned_ = 0;
  Counts counts_;
};

}  // namespace tbe
