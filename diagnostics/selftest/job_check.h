// Whole training jobs on child processes, from a data file to a checkpoint and an evaluation.
#pragma once

#include <string>
#include <vector>

#include "base/temporary.h"
#include "tbe/config.h"

namespace tbe {

struct JobResult {
  /// What went wrong, or "" if the job finished and `loss` is its evaluation's.
  std::string problem{};
  double loss = 0;
};

/// A small job file and its data, in a temporary folder.
class TrialJob {
 public:
  TrialJob();

  /// Trains a new run. `settings` are as for --set.
  JobResult train(int ranks, const RuntimeConfig& runtime, std::vector<std::string> settings);

 private:
  TemporaryFolder folder_;
  int runs_ = 0;
};

/// What is wrong with a result whose loss should be within `tolerance` of the expected one, or "".
std::string compare_jobs(const JobResult& actual, const JobResult& expected, double tolerance);

}  // namespace tbe
