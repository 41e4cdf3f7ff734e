// `tbe predict`: scores from a run's model.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "config/job.h"
#include "tbe/communicator.h"

namespace tbe {

struct PredictOptions {
  /// A run, or one checkpoint.
  std::filesystem::path run;
  /// Empty takes the run's evaluation data.
  std::vector<std::string> data;
  std::filesystem::path out;
  /// Each names a column, or several with commas between them.
  std::vector<std::string> keys;
  std::vector<std::string> overrides;
  bool raw_keys = false;
  bool force = false;
};

/// The run's, less what would get in the way of a job that is still training.
LoadedJob job_to_predict(const PredictOptions& options);

/// Collective. Rank 0 writes the file, which appears whole or not at all.
void predict(const LoadedJob& loaded, const PredictOptions& options,
             const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
