#include "worker/train.h"

#include <algorithm>
#include <thread>

#include "base/console.h"
#include "job/ranks.h"
#include "worker/early_stopping.h"
#include "worker/follower.h"
#include "worker/start_up.h"
#include "worker/steering.h"
#include "worker/tracer.h"

namespace tbe {
namespace {

bool is_multiple(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

class Trainer {
 public:
  Trainer(Run& run, Reporter& reporter)
      : run_(run),
        reporter_(reporter),
        checkpointer_(run, reporter),
        steering_(run, reporter, checkpointer_),
        tracer_(run),
        input_{run, [this] { look(); }, [this] { interrupt(); }},
        early_stopping_(run, reporter, checkpointer_, input_) {}

  void train(bool owes_a_line) {
    try {
      if (run_.job.data.follow) {
        follow(owes_a_line);
      } else if (!run_.status.holdout_step) {
        run_.keeps_best() ? train_keeping_best(owes_a_line) : train_to_the_end(owes_a_line);
      }
      if (run_.job.train.learn_holdout) learn_holdout(owes_a_line);
      checkpointer_.finish_save();
      tracer_.finish();
      reporter_.finish();
    } catch (const Stopped&) {
      tracer_.finish();
    } catch (const Error& error) {
      if (!error.on_every_rank()) throw;
      checkpointer_.end_with(error);
    }
  }

 private:
  // The last save comes before the last evaluation, which may fail or take long.
  void train_to_the_end(bool owes_a_line) {
    if (run_.step() < run_.steps) {
      run_.status.best.reset();
      if (owes_a_line) log(is_multiple(run_.step(), run_.eval_every_steps()));
      read(run_.data.train, 0, run_.steps);
      take_steps(run_.steps);
    }
    tracer_.finish();
    save_last_step();
    log(true);
  }

  // Any evaluation may end the training, so no step is staged across one.
  void train_keeping_best(bool owes_a_line) {
    early_stopping_.take_up();
    const int64_t every =
        run_.job.train.patience > 0 ? run_.eval_every_steps() : run_.planned_steps;
    const auto is_reviewed = [&](int64_t step) {
      return step > 0 && (step % every == 0 || step == run_.planned_steps);
    };
    if (is_reviewed(run_.step()) && run_.status.reviewed_step != run_.step()) {
      early_stopping_.review();
    } else if (owes_a_line) {
      log(is_multiple(run_.step(), run_.eval_every_steps()));
    }
    read(run_.data.train, 0, run_.last_training_step(run_.status));
    while (run_.step() < run_.last_training_step(run_.status)) {
      take_steps(std::min(run_.planned_steps, (run_.step() / every + 1) * every));
      early_stopping_.review();
      save_if_due();
    }
  }

  void learn_holdout(bool owes_a_line) {
    if (!run_.status.holdout_step) {
      early_stopping_.go_back_to_best();
    } else if (owes_a_line && run_.step() < run_.steps) {
      log(false);
    }
    read(run_.data.eval, run_.status.holdout_step.value_or(0), run_.steps);
    take_steps(run_.steps);
    save_last_step();
    log(false);
  }

  // No step is staged across the end of a file.
  void follow(bool owes_a_line) {
    Follower follower(run_, reporter_, input_);
    if (owes_a_line) log(false);
    while (run_.step() < run_.steps) {
      const std::optional<Dataset> samples = follower.next();
      if (!samples) {
        wait_for_data();
        continue;
      }
      checkpointer_.wake();
      const int64_t first = run_.status.file.value().first_step;
      const int64_t end = std::min(run_.steps, first + batches_per_epoch(run_.job, *samples));
      read(*samples, first, end);
      try {
        take_steps(end);
      } catch (const Error& error) {
        if (!std::exchange(bad_data_, nullptr) || error.kind() != ErrorKind::kInput) throw;
        follower.fail(error);
        continue;
      }
      if (end == run_.steps) break;
      if (is_multiple(end, steps_between_lines())) log(false);
      save_if_due();
    }
    save_last_step();
    log(false);
  }

  void wait_for_data() {
    constexpr auto kNap = std::chrono::milliseconds(50);
    if (run_.status.logged_step != run_.step()) log(false);
    checkpointer_.poll();
    if (run_.peers.any(checkpointer_.is_due(true))) checkpointer_.start_save();
    run_.activity.enter("waiting for data");
    std::this_thread::sleep_for(run_.saver.is_under_way() ? kNap / 10 : kNap);
    input_.meet();
    reporter_.rest();
  }

  void read(const Dataset& dataset, int64_t first_step, int64_t last_step) {
    run_.latest_batch = nullptr;
    reader_.reset();
    reader_ =
        make_reader(run_.job, dataset,
                    {last_step - first_step, run_.step() - first_step, run_.job.train.shuffle},
                    ranks_of(run_.peers));
  }

  int64_t steps_between_lines() const {
    const TrainConfig& config = run_.job.train;
    if (config.log_every_steps > 0) return config.log_every_steps;
    return std::clamp<int64_t>(
        (config.patience > 0 ? 10 * run_.eval_every_steps() : run_.planned_steps) / 100, 1, 100);
  }

  // The line and the checkpoint of the step `end` are left to the caller.
  void take_steps(int64_t end) {
    if (run_.step() == end) return;
    const int64_t log_every = steps_between_lines();
    if (run_.job.train.pipeline) stage(end);
    for (;;) {
      tracer_.reach(run_.step());
      stage(end);
      learn();

      const int64_t step = run_.step();
      if (step == end) return;
      const bool evaluates =
          !run_.status.holdout_step && is_multiple(step, run_.eval_every_steps());
      if (evaluates || is_multiple(step, log_every)) log(evaluates);
      save_if_due();
    }
  }

  void save_if_due() {
    if (is_multiple(run_.step(), run_.job.checkpoint.every_steps) && !run_.is_saved())
      checkpointer_.start_save();
    checkpointer_.poll();
  }

  void save_last_step() {
    reporter_.close_line();
    checkpointer_.ensure_saved();
  }

  // Reads and stages the next batch, if there is one before `end`. Either way the ranks meet. Bad
  // data throws only from `learn`, when its step is due.
  void stage(int64_t end) {
    const int64_t batch = run_.step() + run_.model->staged();
    if (bad_data_ || batch == end) {
      look();
      run_.peers.barrier("reading");
      const bool interrupted = run_.peers.any_raised(Peers::kInterrupt);
      run_.model->stop_if_diverged();
      if (interrupted) interrupt();
      return;
    }
    try {
      const Samples& samples = input_.next_batch(*reader_);
      run_.activity.enter("training");
      run_.latest_batch = nullptr;
      run_.model->stage(samples);
      run_.latest_batch = &samples;
      const bool is_new =
          !run_.status.holdout_step && batch < batches_per_epoch(run_.job, run_.data.train);
      staged_[batch % 2] = {is_new ? samples.digest : 0, samples.weight(), samples.positives()};
    } catch (const Error& error) {
      if (!error.on_every_rank() || error.kind() != ErrorKind::kInput) throw;
      bad_data_ = std::current_exception();
    }
  }

  void learn() {
    if (run_.model->staged() == 0) std::rethrow_exception(bad_data_);
    run_.activity.enter("training");
    if (run_.journal.changes_at(run_.step())) run_.model->reconfigure(run_.job_now());
    run_.may_save = false;
    run_.model->learn();
    run_.may_save = true;
    run_.trained_digest += staged_[run_.step() % 2].digest;
    run_.weight += staged_[run_.step() % 2].weight;
    run_.positives += staged_[run_.step() % 2].positives;
    ++run_.activity.step;
    reporter_.metrics().set_step(run_.step());
  }

  // An evaluation may take long, and no save is to wait for it.
  void log(bool evaluates) {
    if (evaluates) checkpointer_.finish_save();
    reporter_.log(evaluates ? &input_ : nullptr);
  }

  // The flag travels with the ranks' verdict on their reading, and so costs no message.
  void look() {
    steering_.look();
    if (checkpointer_.is_due() || !run_.model->keys().lack_of_room().empty())
      run_.peers.raise(Peers::kInterrupt);
  }

  void interrupt() {
    reporter_.update_status();
    reporter_.write_totals();
    if (!steering_.obey()) throw Stopped();  // NOLINT(*-exception-baseclass)
    run_.peers.agree("training", [&] { run_.model->keys().check_room(); });
    if (run_.peers.any(checkpointer_.is_due())) checkpointer_.start_save();
    reporter_.rest();
  }

  Run& run_;
  Reporter& reporter_;
  Checkpointer checkpointer_;
  Steering steering_;
  Tracer tracer_;
  RunInput input_;
  EarlyStopping early_stopping_;
  std::unique_ptr<Reader> reader_;
  std::exception_ptr bad_data_;
  struct Staged {
    uint64_t digest = 0;
    double weight = 0;
    double positives = 0;
  };
  /// It holds the two steps that may be staged, by the parity of their numbers.
  std::array<Staged, 2> staged_{};
};

}  // namespace

void train(const LoadedJob& loaded, const TrainOptions& options, Supervision& supervision,
           const std::shared_ptr<Communicator>& communicator) {
  try {
    Run run(loaded.job, options, supervision,
            std::make_shared<WatchedCommunicator>(communicator, supervision.activity()));
    Reporter reporter(run);
    const Start start = start_up(run, loaded, reporter);
    if (start.was_finished) return;
    std::optional<Trainer> trainer;  // it ends only after the peers have heard of a failure
    run.context.telling_peers([&] { trainer.emplace(run, reporter).train(start.owes_a_line); });
  } catch (const Stopped&) {
    if (communicator->rank() == 0) say("stopped before the first step\n");
  }
}

}  // namespace tbe
