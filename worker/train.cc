#include "worker/train.h"

#include <algorithm>

#include "runtime/comm/poll.h"
#include "worker/program.h"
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
        steering_(
            peers_, supervision,
            {[this] { return save(); }, [this](const auto& changes) { return run_.set(changes); },
             [this](const auto& kind, const auto& text) { run_.note(kind, text); },
             [this](bool paused) { run_.metrics().set_paused(paused); }}),
        tracer_(run.context(), options.trace, run.step(), run.steps()) {
    wind_clock();
  }

  void train() {
    const bool goes_on = take_steps();
    tracer_.finish();
    if (!goes_on) return;
    const bool was_complete = run_.is_evaluated() && run_.is_saved();
    if (!run_.is_evaluated()) run_.log(true);
    if (!was_complete) run_.save();
    run_.finish();
  }

 private:
  // False if it was told to stop. The last step's line and checkpoint are left to the caller.
  bool take_steps() {
    const TrainConfig& config = run_.job().train;
    const int64_t log_every = config.log_every_steps > 0
                                  ? config.log_every_steps
                                  : std::clamp<int64_t>(run_.steps() / 100, 1, 100);
    const std::unique_ptr<Reader> reader = run_.open_reader();
    if (config.pipeline) run_.stage(*reader);
    while (run_.step() < run_.steps()) {
      tracer_.reach(run_.step());
      // A hand travels with the ranks' verdict on their reading, and so costs no message.
      steering_.look();
      if (is_time_to_save()) peers_.raise_hand();
      run_.stage(*reader);
      if (peers_.any_hand() && !interrupt()) return false;
      run_.learn();

      const int64_t step = run_.step();
      if (step == run_.steps()) break;
      const bool evaluates = is_multiple(step, config.eval_every_steps);
      if (evaluates || is_multiple(step, log_every)) run_.log(evaluates);
      if (is_multiple(step, run_.job().checkpoint.every_steps)) try_to_save();
    }
    return true;
  }

  bool interrupt() {
    run_.update_status();
    run_.write_totals();
    if (!steering_.obey()) return false;
    if (!peers_.broadcast(is_time_to_save() ? "due" : "").empty()) try_to_save();
    run_.rest();
    return true;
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
  Run run(loaded, options, supervision,
          std::make_shared<WatchedCommunicator>(communicator, supervision.activity()));
  run.context().telling_peers([&] { Trainer(run, options, supervision).train(); });
}

}  // namespace tbe
