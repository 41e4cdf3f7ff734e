#include "worker/train.h"

#include <algorithm>

#include "base/console.h"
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
        reader_(
            run.job, run.data.train,
            {run.steps, run.peers.rank(), run.peers.size(), run.step(), run.job.train.shuffle}) {}

  // The last save comes before the last evaluation, which may fail or take long.
  void train(bool owes_a_line) {
    try {
      take_steps(owes_a_line);
      tracer_.finish();
      reporter_.close_line();
      if (!run_.is_saved()) checkpointer_.write();
      log(true);
      reporter_.finish();
    } catch (const Stopped&) {
      tracer_.finish();
    } catch (const Error& error) {
      if (!error.on_every_rank()) throw;
      checkpointer_.end_with(error);
    }
  }

 private:
  // The last step's line and checkpoint are left to the caller.
  void take_steps(bool owes_a_line) {
    if (run_.step() == run_.steps) return;
    const TrainConfig& config = run_.job.train;
    const int64_t log_every = config.log_every_steps > 0
                                  ? config.log_every_steps
                                  : std::clamp<int64_t>(run_.steps / 100, 1, 100);
    if (owes_a_line) log(is_multiple(run_.step(), config.eval_every_steps));
    if (config.pipeline) stage();
    for (;;) {
      tracer_.reach(run_.step());
      stage();
      learn();

      const int64_t step = run_.step();
      if (step == run_.steps) return;
      const bool evaluates = is_multiple(step, config.eval_every_steps);
      if (evaluates || is_multiple(step, log_every)) log(evaluates);
      if (is_multiple(step, run_.job.checkpoint.every_steps) && !run_.is_saved())
        checkpointer_.try_to_save();
    }
  }

  // Reads and stages the next batch, if there is one. Either way the ranks meet. Bad data throws
  // only from `learn`, when its step is due.
  void stage() {
    const int64_t batch = run_.step() + run_.model->staged();
    if (bad_data_ || batch == run_.steps) {
      look();
      run_.peers.barrier("reading");
      const bool interrupted = run_.peers.any_raised(Peers::kInterrupt);
      run_.model->stop_if_diverged();
      if (interrupted) interrupt();
      return;
    }
    try {
      const Samples& samples = input_.next_batch(reader_);
      run_.activity.enter("training");
      run_.latest_batch = nullptr;
      run_.model->stage(samples);
      run_.latest_batch = &samples;
      staged_[batch % 2] = {
          batch < batches_per_epoch(run_.job, run_.data.train) ? samples.digest : 0,
          samples.positives()};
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
    run_.positives += staged_[run_.step() % 2].positives;
    ++run_.activity.step;
    reporter_.metrics().set_step(run_.step());
  }

  void log(bool evaluates) { reporter_.log(evaluates ? &input_ : nullptr); }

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
    if (run_.peers.any(checkpointer_.is_due())) checkpointer_.try_to_save();
    reporter_.rest();
  }

  Run& run_;
  Reporter& reporter_;
  Checkpointer checkpointer_;
  Steering steering_;
  Tracer tracer_;
  RunInput input_;
  Reader reader_;
  std::exception_ptr bad_data_;
  struct Staged {
    uint64_t digest = 0;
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
