// Checks the backend and the ranks that a job would get, and measures their bandwidth.
#pragma once

#include <cstdint>
#include <memory>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

struct SelftestOptions {
  RuntimeConfig runtime;
  int64_t seeds = 32;
  /// On each rank, of the arrays and the table that bandwidth is measured on.
  int64_t mebibytes = 256;
};

/// Collective. Rank 0 prints a line for each check. Throws on all ranks if any failed.
void selftest(const SelftestOptions& options, const std::shared_ptr<Communicator>& communicator);

}  // namespace tbe
