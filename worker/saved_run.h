// The trainer's part of a checkpoint's manifest.
#pragma once

#include <string>

#include "config/job.h"
#include "data/dataset.h"
#include "runtime/checkpoint/manifest.h"
#include "worker/journal.h"
#include "worker/status.h"

namespace tbe {

struct SavedRun {
  /// Its step is also the data position: the batches that have been used.
  Status status;
  Journal journal;

  std::string json(const Job& job, const JobData& data) const;
  /// Without the evaluation, if that was of other data.
  static SavedRun of(const Manifest& manifest, const JobData& data);
};

/// These throw ConfigError. A job can take over another's model if it has the same one, and can
/// resume it if the same samples would also come in the same batches.
void check_same_model(const Manifest& manifest, const Job& job);
void check_same_run(const Manifest& manifest, const Job& job, const Dataset& data, int64_t steps);

/// A warning for each table and dense input of a model that this job would feed from other columns.
std::vector<std::string> other_inputs(const Manifest& manifest, const Job& job);

}  // namespace tbe
