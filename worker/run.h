// One rank's part of a run: its model and data, how far it has come, and what it keeps on the disk.
// All methods that are not const are collective. train.cc decides when to call them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/reader.h"
#include "worker/journal.h"
#include "worker/model.h"
#include "worker/run_folder.h"
#include "worker/run_metrics.h"
#include "worker/stopwatch.h"
#include "worker/train.h"

namespace tbe {

class Run {
 public:
  /// Resumes, if it can. Cheap checks come first, and no file changes until all have passed.
  Run(const LoadedJob& loaded, TrainOptions options, Supervision& supervision,
      const std::shared_ptr<Communicator>& communicator);

  Context& context() { return context_; }
  RunMetrics& metrics() { return metrics_; }
  const Job& job() const { return job_; }
  int64_t step() const { return activity_.step; }
  int64_t steps() const { return steps_; }
  /// Whether this step has its line in the history, with an evaluation if there is data for one.
  bool is_evaluated() const;
  bool is_saved() const { return saved_step_ == step(); }

  /// Of the batches to come.
  std::unique_ptr<Reader> open_reader() const {
    return open_reader(data_.train, steps_, step(), job_.train.shuffle);
  }
  /// Reads and stages the next batch, if there is one. Either way the ranks vote once. Bad data
  /// throws only from `learn`, when its step is due.
  void stage(Reader& reader);
  void learn();
  void log(bool evaluates);
  void finish();

  /// These two return what they did, in words. After an Error on every rank, the run may go on.
  std::string save();
  std::string set(const std::vector<std::string>& assignments);
  /// Prints it, and adds it to the run's events.
  void note(const std::string& kind, const std::string& text);
  /// Adds up the ranks' figures. The time from then until `rest` does not count as training.
  void update_status();
  void rest();
  /// Writes what each rank has done since it started, for the page.
  void write_totals();

 private:
  /// With the deadline of last resort as its timeout.
  static Job patient(Job job);
  void count_data();
  std::string restore();
  void resume();
  void announce(const Plan& plan, const std::string& origin);
  std::unique_ptr<Reader> open_reader(const Dataset& dataset, int64_t batches, int64_t done,
                                      bool shuffles) const;
  const Samples& next_batch(Reader& reader);
  void for_eval_batches(const std::function<void(const Samples&)>& use);
  Evaluation evaluate();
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

  Journal journal_;
  int64_t saved_step_ = -1;
  Status status_;
  Stopwatch watch_;
  int64_t totals_step_ = 0;
  std::chrono::steady_clock::time_point next_totals_;
  std::exception_ptr bad_data_;
  int64_t failed_roots_ = 0;
};

}  // namespace tbe
