// How a run takes up a checkpoint, and makes sure that it is of this very run.

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "job/control/run_files.h"
#include "job/saved_run.h"
#include "runtime/checkpoint/directory.h"
#include "worker/start_up.h"

namespace tbe {
namespace {

// A job that gives no end of its schedules does not move them by ending where the run stands.
void keep_schedule_ends(const LoadedJob& loaded, const Settings& earlier, Job& job) {
  for (const auto& [key, optimizer] :
       {std::pair("optimizer.total_steps", &job.embeddings.optimizer),
        {"dense_optimizer.total_steps", &job.dense_optimizer}}) {
    if (!loaded.given.contains(key) && earlier.contains(key))
      optimizer->total_steps = std::stoll(earlier.at(key));
  }
}

// If the files or their settings have changed, it reads again all that the run has trained on.
void check_trained_data(Run& run, const RunInput& input, const SavedRun& saved,
                        const std::filesystem::path& checkpoint) {
  const TrainedData& trained = saved.data;
  if (!run.peers.any(trained.spot_check || trained.signature != run.data.train.signature() ||
                     trained.samples != run.data.train.size() ||
                     saved.settings.reading != RunSettings(run.job).reading)) {
    run.trained_digest = run.peers.rank() == 0 ? trained.digest : 0;
    return;
  }
  const int64_t batches = std::min(saved.status.holdout_step.value_or(saved.status.step),
                                   batches_per_epoch(run.job, run.data.train));
  input.for_batches(run.data.train, batches, run.job.train.shuffle,
                    [&](const Samples& samples) { run.trained_digest += samples.digest; });
  if (run.sum_over_ranks(run.trained_digest) == trained.digest || trained.spot_check) {
    if (run.peers.rank() > 0 || run.data.train.size() <= trained.samples) return;
    return warn({fmt::format("the mended data has {} to train on, where the run began with {}",
                             counted(run.data.train.size(), "sample"), trained.samples)});
  }
  const std::string setting = saved.other_reading(run.job);
  throw ConfigError(
      fmt::format(
          "the checkpoint {} does not fit: {} has changed, within the first {}{}{}",
          printable(checkpoint.string()),
          setting.empty() ? "the data that it has trained on"
                          : "the meaning of the data that it has trained on",
          counted(run.job.train.shuffle ? run.data.train.size()
                                        : std::min(saved.status.samples, run.data.train.size()),
                  "sample"),
          setting.empty() ? "" : ", since " + setting, kInitFromAdvice),
      true);
}

// Once the model has begun to learn its holdout, nothing is left to judge more training by.
void check_same_holdout(const Run& run, const Status& saved) {
  if (!saved.holdout_step) return;
  if (!saved.best || saved.best->data != run.eval_contents())
    throw ConfigError(
        fmt::format("it has learned other held-out samples than this job has{}", kInitFromAdvice));
  if (run.job.train.learn_holdout && run.last_training_step(saved) == saved.holdout_step) return;
  throw ConfigError(
      fmt::format("it has gone on to learn its held-out samples, so train.learn_holdout and "
                  "the end of its training at step {} can no longer change{}",
                  *saved.holdout_step, kInitFromAdvice));
}

bool is_finished(Run& run, const SavedRun& saved) {
  bool finished = false;
  run.peers.on_first_rank("loading", [&] {
    const std::optional<Finished> summary = run.folder.finished();
    if (!summary || summary->steps != run.step()) return;
    const Dataset& eval = run.data.eval;
    finished =
        summary->eval_data
            ? summary->eval_data == run.eval_identity()
            : saved.data.evaluated ==
                  (eval.size() == 0 ? ""
                                    : fmt::format("{} {:016x}", eval.size(), eval.spot_check()));
  });
  return run.peers.any(finished);
}

void restore_journal(Run& run, const std::set<std::string>& overridden) {
  std::string text;
  run.peers.on_first_rank("loading", [&] { text = run.folder.read_journal(); });
  text = run.peers.broadcast(text);
  run.peers.agree("loading", [&] {
    if (!text.empty()) run.journal = Journal(text);
    const std::vector<std::string> overruled = run.journal.yield_to(run.job, overridden);
    if (run.peers.rank() > 0) return;
    warn(overruled);
    if (!overruled.empty()) run.folder.write_journal(run.journal.json());
  });
  run.model->reconfigure(run.job_now());
}

// Returns whether the run was already finished.
bool resume(Run& run, const RunInput& input, const LoadedJob& loaded) {
  SavedRun saved;
  const auto check = [&](const Manifest& manifest) {
    saved = SavedRun::of(manifest, run.options.out);
    check_same_holdout(run, saved.status);
    saved.check_same_run(run.job, run.data.train, run.last_step(saved.status),
                         manifest.step <= run.bad_data_step);
    if (manifest.step < run.last_step(saved.status)) return;
    Job ended = run.job;
    keep_schedule_ends(loaded, saved.settings.training, ended);
    saved.check_same_training(ended);
  };
  const Loaded taken =
      run.model->load(run.folder.checkpoints(), run.saver.known(), {.check = check});
  if (run.peers.rank() == 0) warn(taken.warnings);
  check_trained_data(run, input, saved, taken.checkpoint.path);
  run.status = saved.status;
  if (run.peers.rank() == 0)
    run.model->running_scores() = ScoreHistogram::of_text(saved.running_scores);
  run.steps = run.last_step(run.status);
  run.journal = saved.journal;
  run.health = Health(taken.checkpoint.manifest.suspect, run.status.loss);
  run.activity.step = run.saved_step = run.status.step;
  if (run.step() < run.steps) {
    check_room_for_checkpoint(run.peers, run.model->snapshot(), run.folder.checkpoints());
  } else {
    keep_schedule_ends(loaded, saved.settings.training, run.job);
    if (taken.damaged.empty() && is_finished(run, saved)) return true;
  }

  run.peers.on_first_rank("loading", [&] {
    for (const std::string& warning : taken.warnings)
      log_event(run.options.out, "damage", run.step(), warning);
    for (const std::filesystem::path& damaged : taken.damaged)
      set_aside(damaged, SetAside::kDamaged);
  });
  restore_journal(run, run.step() < run.steps ? loaded.overridden : std::set<std::string>());
  return false;
}

}  // namespace

Start restore_run(Run& run, const RunInput& input, const LoadedJob& loaded, bool resumes) {
  run.activity.enter("loading");
  if (resumes) {
    const bool was_finished = resume(run, input, loaded);
    return {fmt::format("resumed from the checkpoint of step {}{}", run.step(),
                        run.options.init_from.empty() ? "" : ", which comes before --init-from"),
            was_finished};
  }
  run.peers.on_first_rank("output", [&] {
    if (CheckpointDirectory(run.folder.checkpoints()).has_damaged()) {
      throw InputError(quote(run.folder.checkpoints().string()) +
                       " has only damaged checkpoints: delete the run to start afresh");
    }
    if (!run.folder.holds_a_run()) return;
    warn({fmt::format("the earlier run in {} has no checkpoint, so this one starts at step 0",
                      printable(run.options.out.string()))});
  });
  check_room_for_checkpoint(run.peers, run.model->snapshot(), run.folder.checkpoints());
  Start start;
  if (!run.options.init_from.empty()) {
    const auto [taken, takeover] = run.model->take_over(run.options.init_from, run.job);
    run.peers.on_first_rank("output", [&] {
      warn(taken.warnings);
      for (const std::string& warning : takeover.warnings) warn({"--init-from: " + warning});
      const SavedRun source = SavedRun::of(taken.checkpoint.manifest);
      const Status& status = source.status;
      if (!status.holdout_step || !status.best || status.best->data != run.eval_contents()) return;
      throw ConfigError(fmt::format(
          "--init-from: that model has learned this job's evaluation data, so it cannot be judged "
          "on them. Evaluate on newer data, or give the folder of that run's checkpoint of step "
          "{}, which has not learned them",
          status.best->step));
    });
    start.origin = "took the model of " + printable(taken.checkpoint.path.string());
    for (const std::string& change : takeover.changes) start.origin += "\n  " + change;
    start.source = taken.checkpoint;
  }
  restore_journal(run, loaded.overridden);
  return start;
}

}  // namespace tbe
