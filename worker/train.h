// A training run, from the job to its summary.
#pragma once

#include <filesystem>
#include <memory>

#include "config/job.h"
#include "tbe/communicator.h"
#include "worker/progress.h"

namespace tbe {

struct TrainOptions {
  std::filesystem::path out;
  ProgressStyle progress = ProgressStyle::kAuto;
};

/// Collective. Rank 0 prints and writes the files. Returns the status at the last step.
Status train(const LoadedJob& loaded, const TrainOptions& options,
             const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
