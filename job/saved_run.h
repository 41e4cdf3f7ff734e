// The trainer's part of a checkpoint's manifest: how far the run has come, and what it has trained
// on.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/dataset.h"
#include "dense/architecture.h"
#include "job/journal.h"
#include "job/status.h"
#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// Values as JSON text, by key.
using Settings = std::map<std::string, std::string>;

/// The settings of a job, grouped by the consequence of changing them.
struct RunSettings {
  RunSettings() = default;
  explicit RunSettings(const Job& job);

  /// These shape the dense model.
  Settings model;
  /// These decide which samples come in which batch, and which inputs they feed.
  Settings run;
  /// These decide what the bytes of the files mean.
  Settings reading;
  /// These decide the updates, and may change while there are steps left.
  Settings training;
};

struct TrainedData {
  int64_t samples = 0;
  /// The files' signature at the time of the save. While it matches, no data is read again.
  uint64_t signature = 0;
  /// The sum of the digests of the batches that the run has trained on, each counted once.
  uint64_t digest = 0;
  /// Run format 1 has this in place of the signature and the digest.
  std::optional<uint64_t> spot_check{};
  /// In format 1, after an evaluation: the size and the spot check of the evaluation data.
  std::string evaluated{};
};

struct SavedRun {
  /// `status.step` is also the position in the data: the number of batches that have been used.
  Status status;
  Journal journal;
  RunSettings settings;
  TrainedData data;
  /// The text of the resolved job, so that the checkpoint can score data outside its run. Earlier
  /// versions of tbe left it out.
  std::string job_text{};
  /// For a run that follows, the `ScoreHistogram` of its running figures.
  std::string running_scores{};

  int64_t batch_size() const { return std::stoll(settings.run.at("train.batch_size")); }

  std::string json() const;
  /// `run` is the checkpoint's run folder, which supplies the settings that format 1 left out.
  /// Throws ConfigError if the library, and not a job, saved the checkpoint.
  static SavedRun of(const Manifest& manifest, const std::filesystem::path& run = {});

  /// A job that has only the settings that shape the model.
  Job model_of(const Manifest& manifest) const;

  /// Gives a job the reading rules that it omits, and the model's `bottom_dim`. A job that only
  /// takes over the model reads its own files, and so of the rules gets only that for ids.
  void pass_rules_to(LoadedJob& loaded, bool resumes) const;

  /// These throw ConfigError. A job can take over the model if that differs only in which inputs it
  /// has; the first returns a warning for each that it would feed differently. It can score with
  /// the same model if ids reach the same rows. It can resume the run if the same samples would
  /// come in the same batches. If it `fixes_bad_data`, the rows to come may be deleted, skipped or
  /// read by other settings.
  std::vector<std::string> check_can_take_over(const Manifest& manifest, const Job& job) const;
  void check_same_rows(const Job& job) const;
  void check_same_run(const Job& job, const Dataset& train, int64_t steps,
                      bool fixes_bad_data) const;
  /// Checks a job that has no steps left, and so cannot change how the model was trained.
  void check_same_training(const Job& job) const;

  /// Describes the first setting by which this job reads its files differently, or returns "".
  std::string other_reading(const Job& job) const;

 private:
  void check_same_model(const Job& job, const char* advice = "") const;
};

/// The checkpoints at `path` in the order in which to try them for scoring or export: the latest
/// first, or else the best if the run has one. A run that has learned its holdout gives its best
/// only for scoring `on_holdout`. Throws InputError if there is none.
std::vector<std::filesystem::path> checkpoints_to_use(const std::filesystem::path& path,
                                                      bool on_holdout = false);

/// The dense model's parameters, in their order.
std::vector<float> read_dense_parameters(const Checkpoint& checkpoint,
                                         const Architecture& architecture);

constexpr const char* kInitFromAdvice =
    ". To go on from its model, pass it to --init-from and give --out a new folder";

}  // namespace tbe
