// How a Run saves its model, tells a healthy one from one that has diverged, and ends on an error.

#include <fmt/format.h>

#include <cmath>

#include "base/console.h"
#include "base/text.h"
#include "dense/logistic.h"
#include "job/control/run_files.h"
#include "job/file_list.h"
#include "runtime/checkpoint/directory.h"
#include "worker/run.h"

namespace tbe {

void Run::check_loss(double mean_loss) {
  if (mean_loss <= job_.train.max_loss) return;
  may_save_ = false;
  const std::string loss = std::isfinite(mean_loss)
                               ? fmt::format("{:.3g}, above train.max_loss", mean_loss)
                               : "not finite";
  throw NumericError(
      fmt::format("the model diverged by step {}: its loss is {}. Lower the learning rates", step(),
                  loss),
      true);
}

// The losses so far are those of earlier weights, and one update can ruin a model. So it scores a
// batch with the weights of now.
void Run::try_latest_batch() {
  if (latest_batch_ == nullptr) return;
  const bool was_timing = context_.timer().is_on();
  model_->metrics().set_on(false);
  const int64_t replays = context_.device().kernels().replays();
  const std::vector<float> logits = model_->predict(*latest_batch_);
  save_replays_ += context_.device().kernels().replays() - replays;
  model_->metrics().set_on(true);
  context_.timer().set_on(was_timing);
  std::array sums = {0.0, latest_batch_->positives()};
  for (size_t b = 0; b < logits.size(); ++b)
    sums[0] += log_loss(logits[b], latest_batch_->labels[b]);
  peers_.sum(sums);
  const Losses losses{sums[0], static_cast<double>(latest_batch_->global_count), sums[1]};
  check_loss(losses.mean());
  health_.add_trial(losses);
}

uint64_t Run::digest_of_all_ranks() {
  uint64_t sum = 0;
  for (const std::string& part : peers_.gather(std::to_string(trained_digest_)))
    sum += std::stoull(part);
  return sum;
}

std::string Run::save() {
  update_status();
  activity_.enter("saving");
  Stopwatch watch;
  try_latest_batch();
  const SavedRun run{status_,
                     journal_,
                     RunSettings(job_),
                     {data_.train.size(), data_.train.signature(), digest_of_all_ranks()}};
  try {
    Snapshot snapshot = model_->snapshot();
    snapshot.manifest.step = step();
    snapshot.manifest.suspect = health_.is_suspect();
    snapshot.manifest.changes = journal_.in_force(step());
    snapshot.manifest.trainer = run.json();
    const auto [checkpoint, warnings] =
        save_checkpoint(context_, std::move(snapshot), folder_.checkpoints(), known_checkpoints_,
                        job_.checkpoint.keep);
    saved_step_ = step();
    const bool is_suspect = checkpoint.manifest.suspect;
    peers_.on_first_rank("output", [&] { folder_.adopt_job(is_suspect); });
    std::string text = fmt::format(
        "saved step {} to {}: {} in {:.1f} s", step(), printable(checkpoint.path.string()),
        format_bytes(static_cast<double>(checkpoint.manifest.bytes())), watch.lap());
    if (peers_.rank() == 0) {
      warn(warnings);
      log_event(options_.out, "checkpoint", step(), text);
    }
    report();
    rest();
    return text;
  } catch (const Error& error) {
    if (!error.on_every_rank() || is_saved()) throw;
    failed_save_step_ = step();
    const std::string text = fmt::format("step {} was not saved: {}", step(), error.what());
    if (peers_.rank() == 0) log_event(options_.out, "checkpoint_failure", step(), text);
    rest();
    throw SystemError(text, true);
  }
}

// Returns what the user is to know of the next start.
std::string Run::set_diverged_aside() {
  std::string advice = ". No checkpoint is from before that, so the job will start again at step 0";
  peers_.on_first_rank("save", [&] {
    for (const std::filesystem::path& path :
         CheckpointDirectory(folder_.checkpoints()).checkpoints()) {
      const std::optional<Manifest> manifest = manifest_if_readable(path);
      if (manifest && manifest->suspect) set_aside(path, SetAside::kDiverged);
      if (!manifest || manifest->suspect) continue;
      folder_.fall_back(manifest->step);
      advice = fmt::format(". The job will resume from step {}, which is from before that",
                           manifest->step);
      return;
    }
    folder_.fall_back(0);
  });
  const std::string undo = journal_.undoing_overrides(job_);
  return peers_.broadcast(advice) +
         (undo.empty() ? ""
                       : ". What tbe set changed holds, unless --set overrules it: pass " + undo);
}

void Run::end_with(const Error& error) {
  std::string text = error.what();
  ErrorKind kind = error.kind();
  if (may_save_ && step() > 0 && failed_save_step_ != step() && !is_saved()) {
    try {
      save();
    } catch (const Error& failure) {
      if (!failure.on_every_rank()) throw;
      if (failure.kind() == ErrorKind::kNumeric && kind != ErrorKind::kNumeric) {
        text += fmt::format(". Also, {}", failure.what());
      } else if (failure.kind() != ErrorKind::kNumeric && peers_.rank() == 0) {
        warn({failure.what()});
      }
      if (failure.kind() == ErrorKind::kNumeric) kind = ErrorKind::kNumeric;
    }
  }
  if (kind == ErrorKind::kInput && step() < batches_per_epoch(job_, data_.train) &&
      peers_.rank() == 0) {
    try {
      folder_.write_file_list(file_list_text(job_, data_, step()));
    } catch (const SystemError& failure) {
      warn({failure.what()});
    }
  }
  if (kind == ErrorKind::kNumeric) {
    text += set_diverged_aside();
  } else if (is_saved()) {
    text += fmt::format(". The run is saved at step {}", step());
  }
  throw Error(kind, text, true);
}

}  // namespace tbe
