// One rank's part of a run: its model and data, how far it has come, and what it keeps on the disk.
// All methods that are not const are collective. train.cc decides when to call them.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "data/reader.h"
#include "job/journal.h"
#include "job/run_folder.h"
#include "job/saved_run.h"
#include "worker/health.h"
#include "worker/model.h"
#include "worker/run_metrics.h"
#include "worker/stopwatch.h"
#include "worker/train.h"

namespace tbe {

/// Thrown on every rank when the job has been told to stop, once all that it has learned is saved.
struct Stopped {};

/// What a run does whenever the ranks meet for a batch, or while they wait for one.
struct Interrupts {
  /// Raises Peers::kInterrupt if this rank has something for `handle`.
  std::function<void()> look;
  /// Collective. It may throw Stopped.
  std::function<void()> handle;
};

class Run {
 public:
  /// Resumes, if it can. Cheap checks come first, and no file changes until all have passed.
  Run(LoadedJob loaded, TrainOptions options, Supervision& supervision,
      const std::shared_ptr<Communicator>& communicator);

  Context& context() { return context_; }
  RunMetrics& metrics() { return metrics_; }
  const Job& job() const { return job_; }
  const RunFolder& folder() const { return folder_; }
  int64_t step() const { return activity_.step; }
  int64_t steps() const { return steps_; }
  /// The folder holds this very job, finished. Nothing in it has changed, and nothing is left to
  /// do.
  bool was_finished() const { return was_finished_; }
  /// It was saved between a step that is to be logged and that step's line in the history.
  bool owes_a_line() const { return owes_a_line_; }
  bool is_saved() const { return saved_step_ == step(); }

  /// Starts reading the batches to come.
  void begin_training(Interrupts interrupts);
  /// Reads and stages the next batch, if there is one. Either way the ranks meet. Bad data throws
  /// only from `learn`, when its step is due.
  void stage();
  void learn();
  /// Fixes the figures of this step's line, so that a checkpoint holds them.
  void close_line();
  void log(bool evaluates);
  void finish();

  /// These two return what they did, in words. After an Error on every rank, the run may go on.
  std::string save();
  std::string set(const std::vector<std::string>& assignments);
  /// For an error on every rank that ends the job. Saves the model if it is healthy, and throws the
  /// error with what became of the run.
  [[noreturn]] void end_with(const Error& error);

  /// Prints it, and adds it to the run's events.
  void note(const std::string& kind, const std::string& text);
  /// Adds up the ranks' figures. The time from then until `rest` does not count as training.
  void update_status();
  void rest();
  /// Writes what each rank has done since it started, for the page.
  void write_totals();

 private:
  // start_up.cc
  void take_rules(LoadedJob& loaded, bool resumes);
  JobFiles choose_files(LoadedJob& loaded, bool resumes);
  void count_data(const JobFiles& files, bool resumes);
  void count_steps();
  void announce(const Plan& plan, const std::string& origin, bool resumes);

  // resuming.cc
  /// It returns where the model comes from, unless it is new.
  std::string restore(const LoadedJob& loaded, bool resumes);
  void resume(const LoadedJob& loaded);
  void check_trained_data(const SavedRun& saved, const std::filesystem::path& checkpoint);
  void restore_journal(const std::set<std::string>& overridden);
  bool is_finished(const SavedRun& saved);

  // saving.cc
  void try_latest_batch();
  uint64_t digest_of_all_ranks();
  void check_loss(double mean_loss);
  std::string set_diverged_aside();

  // run.cc
  const Samples& next_batch(Reader& reader);
  void for_batches(const Dataset& dataset, int64_t batches, bool shuffles,
                   const std::function<void(const Samples&)>& use);
  Evaluation evaluate();
  std::string eval_identity() const;
  void report();
  Job job_now() const { return changed(job_, journal_.in_force(step())); }

  /// As given, and so without what `set` has changed.
  Job job_;
  TrainOptions options_;
  Supervision& supervision_;
  Activity& activity_;
  Context context_;
  Peers& peers_;
  RunFolder folder_;
  RunMetrics metrics_;
  JobData data_;
  int64_t steps_ = 0;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Progress> progress_;
  Interrupts interrupts_;

  std::unique_ptr<Reader> reader_;
  /// The latest that was staged. A save scores it, to see whether the model is healthy.
  const Samples* latest_batch_ = nullptr;
  std::exception_ptr bad_data_;
  /// Where bad data ended an earlier start in the first epoch, or -1.
  int64_t bad_data_step_ = -1;
  struct Staged {
    uint64_t digest = 0;
    double positives = 0;
  };
  /// By step.
  std::array<Staged, 2> staged_{};
  /// This rank's part of TrainedData::digest, and its positive samples since `update_status`.
  uint64_t trained_digest_ = 0;
  double positives_ = 0;

  KnownCheckpoints known_checkpoints_;
  int64_t saved_step_ = -1;
  int64_t failed_save_step_ = -1;
  Health health_;
  /// Of graphs, for the scoring that saves do.
  int64_t save_replays_ = 0;
  /// False in the middle of a step, and once the model has diverged.
  bool may_save_ = true;
  bool was_finished_ = false;
  bool owes_a_line_ = false;

  Journal journal_;
  Status status_;
  Stopwatch watch_;
  int64_t totals_step_ = 0;
  std::chrono::steady_clock::time_point next_totals_;
  int64_t failed_roots_ = 0;
};

}  // namespace tbe
