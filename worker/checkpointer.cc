#include "worker/checkpointer.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "config/run_format.h"
#include "dense/logistic.h"
#include "job/control/run_files.h"
#include "job/file_list.h"
#include "job/saved_run.h"
#include "runtime/checkpoint/directory.h"

namespace tbe {

// The losses so far are those of earlier weights, and one update can ruin a model. So it scores a
// batch with the weights of now.
void Checkpointer::try_latest_batch() {
  if (run_.latest_batch == nullptr) return;
  const bool was_timing = run_.context.timer().is_on();
  run_.model->metrics().set_on(false);
  const int64_t replays = run_.context.device().kernels().replays();
  const std::vector<float> logits = run_.model->predict(*run_.latest_batch);
  run_.save_replays += run_.context.device().kernels().replays() - replays;
  run_.model->metrics().set_on(true);
  run_.context.timer().set_on(was_timing);
  const Samples& batch = *run_.latest_batch;
  std::array sums = {0.0, batch.positives(), batch.weight()};
  for (size_t b = 0; b < logits.size(); ++b)
    sums[0] += batch.weight_of(b) * log_loss(logits[b], batch.labels[b]);
  run_.peers.sum(sums);
  const auto losses =
      Losses::of_weighted(sums[0], static_cast<double>(batch.global_count), sums[1], sums[2]);
  run_.check_loss(losses.mean());
  run_.health.add_trial(losses);
}

template <class Part>
auto Checkpointer::telling_of_failure(const Part& part) {
  try {
    return part();
  } catch (const Error& error) {
    if (!error.on_every_rank() || run_.saved_step == begun_.step) throw;
    failed_save_step_ = begun_.step;
    const std::string text = fmt::format("step {} was not saved: {}", begun_.step, error.what());
    if (run_.peers.rank() == 0)
      log_event(run_.options.out, "checkpoint_failure", begun_.step, text);
    throw SystemError(text, true);
  }
}

template <class Part>
void Checkpointer::warning_of_failure(const Part& part) {
  try {
    part();
  } catch (const SystemError& error) {
    if (!error.on_every_rank()) throw;
    if (run_.peers.rank() == 0) warn({error.what()});
  }
}

// A run's last checkpoint is whole, so it is the same file whichever saves came before it.
void Checkpointer::begin(double spare_bytes) {
  reporter_.update_status();
  run_.activity.enter("saving");
  begun_ = {run_.step(),
            {run_.job.checkpoint.keep,
             run_.status.best ? std::optional(run_.status.best->step) : std::nullopt}};
  try_latest_batch();
  const SavedRun saved{run_.status,
                       run_.journal,
                       RunSettings(run_.job),
                       {run_.data.train.size(), run_.data.train.signature(),
                        run_.sum_over_ranks(run_.trained_digest)},
                       resolved_job_text(run_.job),
                       run_.job.data.follow ? run_.running_scores().text() : ""};
  telling_of_failure([&] {
    const Parent parent = run_.saver.parent(run_.folder.checkpoints());
    Snapshot snapshot = run_.model->take_snapshot(run_.step() < run_.steps ? parent : Parent());
    snapshot.manifest.step = run_.step();
    snapshot.manifest.suspect = run_.health.is_suspect();
    snapshot.manifest.changes = run_.journal.in_force(run_.step());
    snapshot.manifest.trainer = saved.json();
    run_.saver.start(std::move(snapshot), run_.folder.checkpoints(), spare_bytes);
  });
  begun_.standstill = Stopwatch(begun_.watch).lap();
}

std::string Checkpointer::commit() {
  run_.activity.enter("saving");
  Stopwatch watch;
  return telling_of_failure([&] {
    const auto [checkpoint, warnings] = run_.saver.finish(begun_.retention);
    run_.saved_step = begun_.step;
    const Manifest& manifest = checkpoint.manifest;
    run_.peers.on_first_rank("output", [&] { run_.folder.adopt_job(manifest.suspect); });
    begun_.standstill += watch.lap();
    std::string text = fmt::format(
        "saved step {} to {}: {}{} in {:.1f} s", begun_.step, printable(checkpoint.path.string()),
        format_bytes(static_cast<double>(manifest.bytes())),
        manifest.layers.empty() ? "" : " of changes", begun_.watch.lap());
    if (run_.peers.rank() == 0) {
      warn(warnings);
      log_event(run_.options.out, "checkpoint", begun_.step, text);
    }
    reporter_.metrics().show_save(begun_.step, begun_.standstill);
    reporter_.report();
    return text;
  });
}

std::string Checkpointer::write() {
  finish_save();
  try {
    begin(0);
    std::string text = commit();
    reporter_.rest();
    return text;
  } catch (const SystemError&) {
    reporter_.rest();
    throw;
  }
}

void Checkpointer::ensure_saved() {
  finish_save();
  if (!run_.is_saved()) write();
}

void Checkpointer::start_save() {
  if (begun_.step == run_.step() && run_.saver.is_under_way()) return;
  reporter_.update_status();
  finish_save();
  warning_of_failure([&] { begin(run_.model->spare_memory()); });
  wind_clock();
  poll();
  reporter_.rest();
}

void Checkpointer::poll() {
  if (run_.saver.is_under_way() && !run_.peers.any(run_.saver.is_writing())) finish_save();
}

void Checkpointer::finish_save() {
  if (run_.saver.is_under_way()) warning_of_failure([&] { commit(); });
}

// A job that has nothing to learn saves as soon as it may, since no further step will come.
bool Checkpointer::is_due(bool is_idle) const {
  const CheckpointConfig& config = run_.job.checkpoint;
  if (run_.peers.rank() > 0 || run_.is_saved() || run_.saver.is_under_way() ||
      (config.every_seconds == 0 && !(is_idle && config.every_steps > 0)))
    return false;
  // A predictor that watches the run must not get a model that has learned nothing.
  if (run_.step() == 0 && run_.options.init_from.empty()) return false;
  // A job that follows saves often, and must not spend more than a tenth of its time on that.
  const double least = run_.job.data.follow ? 9 * begun_.standstill : 0;
  const double after_failure = is_idle && failed_save_step_ == run_.step() ? 10 : 0;
  return std::chrono::steady_clock::now() - (is_idle ? last_save_ : std::max(last_save_, woke_)) >
         std::chrono::duration<double>(std::max({config.every_seconds, least, after_failure}));
}

void Checkpointer::wake() {
  if (run_.is_saved()) woke_ = std::chrono::steady_clock::now();
}

std::string Checkpointer::save() {
  try {
    std::string text = write();
    wind_clock();
    return text;
  } catch (const SystemError& error) {
    wind_clock();
    if (error.on_every_rank() && run_.peers.rank() == 0) warn({error.what()});
    throw;
  }
}

void Checkpointer::try_to_save() {
  try {
    save();
  } catch (const SystemError& error) {
    if (!error.on_every_rank()) throw;
  }
}

// Returns what the user is to know of the next start.
std::string Checkpointer::set_diverged_aside() {
  std::string advice = ". No checkpoint is from before that, so the job will start again at step 0";
  run_.peers.on_first_rank("save", [&] {
    for (const std::filesystem::path& path :
         CheckpointDirectory(run_.folder.checkpoints()).checkpoints()) {
      const std::optional<Manifest> manifest = manifest_if_readable(path);
      if (manifest && manifest->suspect) set_aside(path, SetAside::kDiverged);
      if (!manifest || manifest->suspect) continue;
      run_.folder.fall_back(manifest->step);
      advice = fmt::format(". The job will resume from step {}, which is from before that",
                           manifest->step);
      return;
    }
    run_.folder.fall_back(0);
  });
  const std::string undo = run_.journal.undoing_overrides(run_.job);
  return run_.peers.broadcast(advice) +
         (undo.empty() ? ""
                       : ". What tbe set changed holds, unless --set overrules it: pass " + undo);
}

void Checkpointer::end_with(const Error& error) {
  std::string text = error.what();
  ErrorKind kind = error.kind();
  finish_save();
  if (run_.may_save && run_.step() > 0 && failed_save_step_ != run_.step() && !run_.is_saved()) {
    try {
      write();
    } catch (const Error& failure) {
      if (!failure.on_every_rank()) throw;
      if (failure.kind() == ErrorKind::kNumeric && kind != ErrorKind::kNumeric) {
        text += fmt::format(". Also, {}", failure.what());
      } else if (failure.kind() != ErrorKind::kNumeric && run_.peers.rank() == 0) {
        warn({failure.what()});
      }
      if (failure.kind() == ErrorKind::kNumeric) kind = ErrorKind::kNumeric;
    }
  }
  if (kind == ErrorKind::kInput && run_.step() < batches_per_epoch(run_.job, run_.data.train) &&
      run_.peers.rank() == 0) {
    try {
      run_.folder.write_file_list(file_list_text(run_.job, run_.data, run_.step()));
    } catch (const SystemError& failure) {
      warn({failure.what()});
    }
  }
  if (kind == ErrorKind::kNumeric) {
    text += set_diverged_aside();
  } else if (run_.is_saved()) {
    text += fmt::format(". The run is saved at step {}", run_.step());
  }
  throw Error(kind, text, true);
}

}  // namespace tbe
