// How a Run takes up a checkpoint, and makes sure that it is of this very run.

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "job/control/run_files.h"
#include "runtime/checkpoint/directory.h"
#include "worker/run.h"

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

}  // namespace

std::string Run::restore(const LoadedJob& loaded, bool resumes) {
  activity_.enter("loading");
  if (resumes) {
    resume(loaded);
    return fmt::format("resumed from the checkpoint of step {}{}", step(),
                       options_.init_from.empty() ? "" : ", which comes before --init-from");
  }
  peers_.on_first_rank("output", [&] {
    if (CheckpointDirectory(folder_.checkpoints()).has_damaged()) {
      throw InputError(quote(folder_.checkpoints().string()) +
                       " has only damaged checkpoints: delete the run to start afresh");
    }
    if (!folder_.holds_a_run()) return;
    warn({fmt::format("the earlier run in {} has no checkpoint, so this one starts at step 0",
                      printable(options_.out.string()))});
  });
  check_room_for_checkpoint(peers_, model_->snapshot(), folder_.checkpoints());
  std::string origin;
  if (!options_.init_from.empty()) {
    KnownCheckpoints unused;
    const Loaded taken = model_->load(
        options_.init_from, unused,
        {.check = [this](const Manifest& saved) { SavedRun::of(saved).check_same_model(job_); }},
        true);
    peers_.on_first_rank("output", [&] {
      warn(taken.warnings);
      warn(SavedRun::of(taken.checkpoint.manifest).other_inputs(job_));
    });
    origin = "took the model of " + printable(taken.checkpoint.path.string());
  }
  restore_journal(loaded.overridden);
  return origin;
}

void Run::resume(const LoadedJob& loaded) {
  SavedRun saved;
  const auto check = [&](const Manifest& manifest) {
    saved = SavedRun::of(manifest, options_.out);
    saved.check_same_run(job_, data_.train, steps_, manifest.step <= bad_data_step_);
    if (manifest.step < steps_) return;
    Job ended = job_;
    keep_schedule_ends(loaded, saved.settings.training, ended);
    saved.check_same_training(ended);
  };
  const Loaded taken = model_->load(folder_.checkpoints(), known_checkpoints_, {.check = check});
  if (peers_.rank() == 0) warn(taken.warnings);
  check_trained_data(saved, taken.checkpoint.path);
  status_ = saved.status;
  journal_ = saved.journal;
  health_ = Health(taken.checkpoint.manifest.suspect, status_.loss);
  activity_.step = saved_step_ = status_.step;
  if (step() < steps_) {
    check_room_for_checkpoint(peers_, model_->snapshot(), folder_.checkpoints());
  } else {
    keep_schedule_ends(loaded, saved.settings.training, job_);
    was_finished_ = taken.damaged.empty() && is_finished(saved);
    if (was_finished_) return;
  }

  peers_.on_first_rank("loading", [&] {
    for (const std::string& warning : taken.warnings)
      log_event(options_.out, "damage", step(), warning);
    for (const std::filesystem::path& damaged : taken.damaged)
      set_aside(damaged, SetAside::kDamaged);
  });
  restore_journal(step() < steps_ ? loaded.overridden : std::set<std::string>());
}

// If the files or their settings have changed, it reads again all that the run has trained on.
void Run::check_trained_data(const SavedRun& saved, const std::filesystem::path& checkpoint) {
  const TrainedData& trained = saved.data;
  if (!peers_.any(trained.spot_check || trained.signature != data_.train.signature() ||
                  trained.samples != data_.train.size() ||
                  saved.settings.reading != RunSettings(job_).reading)) {
    trained_digest_ = peers_.rank() == 0 ? trained.digest : 0;
    return;
  }
  const int64_t batches = std::min(saved.status.step, batches_per_epoch(job_, data_.train));
  for_batches(data_.train, batches, job_.train.shuffle,
              [this](const Samples& samples) { trained_digest_ += samples.digest; });
  if (digest_of_all_ranks() == trained.digest || trained.spot_check) {
    if (peers_.rank() > 0 || data_.train.size() <= trained.samples) return;
    return warn({fmt::format("the mended data has {} to train on, where the run began with {}",
                             counted(data_.train.size(), "sample"), trained.samples)});
  }
  const std::string setting = saved.other_reading(job_);
  throw ConfigError(
      fmt::format("the checkpoint {} does not fit: {} has changed, within the first {}{}{}",
                  printable(checkpoint.string()),
                  setting.empty() ? "the data that it has trained on"
                                  : "the meaning of the data that it has trained on",
                  counted(job_.train.shuffle ? data_.train.size()
                                             : std::min(saved.status.samples, data_.train.size()),
                          "sample"),
                  setting.empty() ? "" : ", since " + setting, kInitFromAdvice),
      true);
}

bool Run::is_finished(const SavedRun& saved) {
  bool finished = false;
  peers_.on_first_rank("loading", [&] {
    const std::optional<Finished> summary = folder_.finished();
    if (!summary || summary->steps != step()) return;
    const Dataset& eval = data_.eval;
    finished =
        summary->eval_data
            ? summary->eval_data == eval_identity()
            : saved.data.evaluated ==
                  (eval.size() == 0 ? ""
                                    : fmt::format("{} {:016x}", eval.size(), eval.spot_check()));
  });
  return peers_.any(finished);
}

void Run::restore_journal(const std::set<std::string>& overridden) {
  std::string text;
  peers_.on_first_rank("loading", [&] { text = folder_.read_journal(); });
  text = peers_.broadcast(text);
  peers_.agree("loading", [&] {
    if (!text.empty()) journal_ = Journal(text);
    const std::vector<std::string> overruled = journal_.yield_to(job_, overridden);
    if (peers_.rank() > 0) return;
    warn(overruled);
    if (!overruled.empty()) folder_.write_journal(journal_.json());
  });
  model_->reconfigure(job_now());
}

}  // namespace tbe
