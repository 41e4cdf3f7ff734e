// Checks the backend and the ranks that a job would get, and measures their bandwidth.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

struct SelftestOptions {
  RuntimeConfig runtime;
  int64_t seeds = 32;
  /// The size, on each rank, of the arrays and the table that bandwidth is measured on.
  int64_t mebibytes = 256;
  /// For `selftest_on_processes`: the numbers of ranks to try.
  std::vector<int> processes{};
};

/// Collective. Rank 0 prints a line for each check. Throws on all ranks if any failed.
void selftest(const SelftestOptions& options, const std::shared_ptr<Communicator>& communicator);

/// Runs the checks between ranks, on processes that it starts itself. They use real NCCL even on a
/// single GPU. Throws if any failed.
void selftest_on_processes(const SelftestOptions& options);

/// The line that reports a check. `problem` is "" if it passed.
std::string verdict_line(const std::string& claim, const std::string& problem);

}  // namespace tbe
