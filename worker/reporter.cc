#include "worker/reporter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/console.h"
#include "base/poll.h"
#include "base/text.h"
#include "job/control/heartbeat.h"
#include "job/control/run_files.h"
#include "job/file_list.h"
#include "optim/schedule.h"
#include "sharding/describe.h"
#include "worker/evaluator.h"

namespace tbe {

bool Reporter::begin(const Plan& plan, const std::string& origin, bool resumes) {
  const std::string ranks = fmt::format("{} on {}", counted(run_.peers.size(), "rank"),
                                        run_.context.hardware().description);
  bool owes_a_line = false;
  run_.peers.on_first_rank("output", [&] {
    progress_ = std::make_unique<Progress>(run_.options.progress, run_.steps,
                                           run_.job.train.log_every_steps > 0);
    warn(plan_warnings(run_.job.embeddings, plan));
    owes_a_line = run_.folder.begin(run_.job, plan, run_.step(), resumes) < run_.step() &&
                  run_.status.logged_step == run_.step();
    log_event(run_.options.out, "start", run_.step(), ranks);
    if (run_.job.data.follow) {
      return progress_->tell(
          printable(fmt::format("following {}", fmt::join(run_.job.data.train, ", ")))
              .insert(0, ranks + "\n" + sharding_summary(plan) + "\n"));
    }
    run_.folder.write_file_list(
        file_list_text(run_.job, run_.data,
                       resumes && run_.step() <= run_.bad_data_step ? run_.bad_data_step : -1));
    progress_->tell(
        fmt::format("{}\n{}\n{} to train on in {}, {} to evaluate on", ranks,
                    sharding_summary(plan), counted(run_.data.train.size(), "sample"),
                    (run_.job.train.patience > 0 ? "at most " : "") + counted(run_.steps, "step"),
                    run_.data.eval.size()));
  });
  owes_a_line = run_.peers.any(owes_a_line);
  if (!origin.empty()) note("load", origin);
  for (const Journal::Entry& entry : run_.journal.entries()) {
    if (run_.peers.rank() == 0)
      progress_->tell(fmt::format("changes.json sets {} = {} after step {}", printable(entry.key),
                                  entry.value, entry.step));
  }
  totals_step_ = run_.step();
  metrics_.begin(run_.status, run_.steps);
  report();
  rest();
  return owes_a_line;
}

void Reporter::update_status() {
  if (run_.status.step == run_.step()) return;
  run_.model->metrics().publish_all();
  const Model::Counts own = run_.model->take_counts();
  std::array sums = {run_.model->take_loss(), static_cast<double>(own.samples),
                     static_cast<double>(own.bad_ids), std::exchange(run_.positives, 0),
                     std::exchange(run_.weight, 0)};
  run_.peers.sum(sums);
  const auto [loss, samples, bad_ids, positives, weight] = sums;
  const Skips skips = run_.model->skips();
  if (std::exchange(run_.status.skipped_updates, skips.count) < skips.count &&
      run_.peers.rank() == 0) {
    warn({fmt::format("{} skipped so far, the latest since {}", counted(skips.count, "update"),
                      skips.latest)});
  }
  if (const int64_t failed = run_.model->failed_roots();
      std::exchange(failed_roots_, failed) < failed && run_.peers.rank() == 0) {
    warn({fmt::format("{} of Shampoo failed since this start; the earlier ones stay in use",
                      counted(failed, "inverse root"))});
  }
  const auto losses = Losses::of_weighted(loss, samples, positives, weight);
  run_.check_loss(losses.mean());
  if (weight > 0) run_.health.add_training(losses);
  run_.status.step = run_.step();
  run_.status.epoch = run_.job.data.follow
                          ? 1
                          : 1 + (run_.status.holdout_step.value_or(run_.step()) - 1) /
                                    batches_per_epoch(run_.job, run_.data.train);
  run_.status.samples += std::llround(samples);
  run_.status.bad_ids += std::llround(bad_ids);
  run_.status.unlogged_loss += loss;
  run_.status.unlogged_samples += weight;
  run_.status.seconds += watch_.lap();
  metrics_.lap(true);
  run_.status.evaluation.reset();
}

void Reporter::rest() {
  watch_.lap();
  metrics_.lap(false);
}

void Reporter::close_line() {
  update_status();
  if (std::exchange(run_.status.logged_step, run_.step()) == run_.step()) return;
  if (const double weight = std::exchange(run_.status.unlogged_samples, 0); weight > 0)
    run_.status.loss = std::exchange(run_.status.unlogged_loss, 0) / weight;
}

void Reporter::log(const RunInput* input) {
  close_line();
  const Job latest = changed(run_.job, run_.journal.in_force(run_.step() - 1));
  const int64_t updates = run_.status.updates();
  run_.status.learning_rate = scheduled_rate(latest.embeddings.optimizer, updates);
  metrics_.set_dense_rate(scheduled_rate(latest.dense_optimizer, updates));
  if (input != nullptr && run_.data.eval.size() > 0) {
    run_.status.evaluation = evaluate(run_, *input);
    run_.model->metrics().publish_all();
    rest();
  }
  if (run_.job.data.follow) run_.status.evaluation = run_.running_scores().evaluation();
  run_.peers.on_first_rank("output", [&] {
    run_.folder.log(run_.status);
    progress_->show(run_.status);
    if (std::chrono::steady_clock::now() > next_totals_) run_.peers.raise(Peers::kInterrupt);
  });
  if (run_.peers.any_raised(Peers::kInterrupt)) write_totals();
  metrics_.show(run_.status);
  report();
}

void Reporter::end_at(int64_t step) {
  run_.steps = step;
  metrics_.set_last_step(step);
  if (progress_) progress_->end_at(step);
}

void Reporter::write_totals() {
  if (std::exchange(totals_step_, run_.step()) == run_.step()) return;
  constexpr double kTotalsSeconds = 2;
  next_totals_ = deadline_in(kTotalsSeconds);
  const std::string totals = metrics_.gather_totals();
  if (run_.peers.rank() == 0) run_.folder.write_totals(totals);
}

void Reporter::note(const std::string& kind, const std::string& text) {
  if (run_.peers.rank() > 0) return;
  log_event(run_.options.out, kind, run_.step(), text);
  progress_->tell(text);
}

void Reporter::report() {
  if (run_.peers.rank() > 0) return;
  const bool logged = run_.status.logged_step > 0;
  run_.supervision.heartbeat().report(
      {{"steps", run_.steps == kNoEnd ? Message() : Message(run_.steps)},
       {"files", run_.job.data.follow
                     ? Message{{"set_aside", run_.files.set_aside}, {"waiting", run_.files.waiting}}
                     : Message()},
       {"loss", logged ? Message(run_.status.loss) : Message()},
       {"samples_per_second", logged ? Message(run_.status.samples_per_second()) : Message()},
       {"checkpoint_step", run_.saved_step < 0 ? Message() : Message(run_.saved_step)},
       {"changes", run_.journal.in_force(INT64_MAX)}});
}

void Reporter::finish() {
  run_.activity.enter("finishing");
  if (run_.status.best) metrics_.show(run_.status.best->evaluation);
  write_totals();
  run_.peers.on_first_rank("output", [&] {
    run_.folder.adopt_job(run_.health.is_suspect());
    run_.folder.finish(
        run_.status, run_.context,
        {run_.data.train.bad_rows + run_.data.eval.bad_rows,
         run_.context.device().kernels().replays() - run_.save_replays, run_.eval_identity(),
         run_.last_training_step(run_.status) < run_.planned_steps});
    if (run_.health.is_suspect()) {
      warn(
          {"the loss has exploded, and the model has done no better than a constant guess since. "
           "Lower the learning rates. Any checkpoint from before that is kept"});
    }
    if (run_.status.bad_ids > 0)
      warn({fmt::format("{} ids of the training data lay outside their tables",
                        run_.status.bad_ids)});
    if (const std::optional<Best>& best = run_.status.best) {
      progress_->tell(fmt::format(
          "the {} model was that of step {}: {}\n{}",
          run_.job.train.patience > 0 ? "best" : "last evaluated", best->step,
          best->evaluation.text(4),
          run_.status.holdout_step ? "it has since learned the held-out samples too, and predict "
                                     "and export take the result"
                                   : "predict and export take that one"));
    }
    note("finish", fmt::format("trained on {} samples in {:.1f} s; the results are in {}",
                               run_.status.samples, run_.status.seconds,
                               printable(run_.options.out.string())));
  });
}

}  // namespace tbe
