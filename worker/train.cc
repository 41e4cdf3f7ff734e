#include "worker/train.h"

#include <algorithm>

#include "base/console.h"
#include "base/poll.h"
#include "worker/run.h"
#include "worker/steering.h"
#include "worker/tracer.h"

namespace tbe {
namespace {

bool is_multiple(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

class Trainer {
 public:
  Trainer(Run& run, const TrainOptions& options, Supervision& supervision)
      : run_(run),
        peers_(run.context().peers()),
        steering_(peers_, supervision,
                  {[this] { return save(); }, [this] { return run_.is_saved(); },
                   [this](const auto& changes) { return run_.set(changes); },
                   [this](const auto& kind, const auto& text) { run_.note(kind, text); },
                   [this](bool paused) { run_.metrics().set_paused(paused); }}),
        tracer_(run.context(), options.trace, run.folder(), run.step(), run.steps()) {
    wind_clock();
  }

  // The last save comes before the last evaluation, which may fail or take long.
  void train() {
    run_.begin_training({[this] { look(); }, [this] { interrupt(); }});
    try {
      take_steps();
      tracer_.finish();
      run_.close_line();
      if (!run_.is_saved()) run_.save();
      run_.log(true);
      run_.finish();
    } catch (const Stopped&) {
      tracer_.finish();
    } catch (const Error& error) {
      if (!error.on_every_rank()) throw;
      run_.end_with(error);
    }
  }

 private:
  // The last step's line and checkpoint are left to the caller.
  void take_steps() {
    if (run_.step() == run_.steps()) return;
    const TrainConfig& config = run_.job().train;
    const int64_t log_every = config.log_every_steps > 0
                                  ? config.log_every_steps
                                  : std::clamp<int64_t>(run_.steps() / 100, 1, 100);
    if (run_.owes_a_line()) run_.log(is_multiple(run_.step(), config.eval_every_steps));
    if (config.pipeline) run_.stage();
    for (;;) {
      tracer_.reach(run_.step());
      run_.stage();
      run_.learn();

      const int64_t step = run_.step();
      if (step == run_.steps()) return;
      const bool evaluates = is_multiple(step, config.eval_every_steps);
      if (evaluates || is_multiple(step, log_every)) run_.log(evaluates);
      if (is_multiple(step, run_.job().checkpoint.every_steps) && !run_.is_saved()) try_to_save();
    }
  }

  // The flag travels with the ranks' verdict on their reading, and so costs no message.
  void look() {
    steering_.look();
    if (is_time_to_save()) peers_.raise(Peers::kInterrupt);
  }

  void interrupt() {
    run_.update_status();
    run_.write_totals();
    if (!steering_.obey()) throw Stopped();  // NOLINT(*-exception-baseclass)
    if (peers_.any(is_time_to_save())) try_to_save();
    run_.rest();
  }

  // By the clock of rank 0.
  bool is_time_to_save() const {
    return peers_.rank() == 0 && run_.job().checkpoint.every_seconds > 0 && !run_.is_saved() &&
           std::chrono::steady_clock::now() > next_save_;
  }

  void wind_clock() {
    next_save_ = deadline_in(std::min(run_.job().checkpoint.every_seconds, 1e8));
  }

  std::string save() {
    try {
      std::string text = run_.save();
      wind_clock();
      return text;
    } catch (const SystemError& error) {
      wind_clock();
      if (error.on_every_rank() && peers_.rank() == 0) warn({error.what()});
      throw;
    }
  }

  // The disk may have room again by the next time, and ending the job would lose more.
  void try_to_save() {
    try {
      save();
    } catch (const SystemError& error) {
      if (!error.on_every_rank()) throw;
    }
  }

  Run& run_;
  Peers& peers_;
  Steering steering_;
  Tracer tracer_;
  std::chrono::steady_clock::time_point next_save_;
};

}  // namespace

void train(const LoadedJob& loaded, const TrainOptions& options, Supervision& supervision,
           const std::shared_ptr<Communicator>& communicator) {
  try {
    Run run(loaded, options, supervision,
            std::make_shared<WatchedCommunicator>(communicator, supervision.activity()));
    if (run.was_finished()) return;
    run.context().telling_peers([&] { Trainer(run, options, supervision).train(); });
  } catch (const Stopped&) {
    if (communicator->rank() == 0) say("stopped before the first step\n");
  }
}

}  // namespace tbe
