// Ranks that are child processes, joined by socket pairs. They need no MPI and no launcher.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tbe/communicator.h"

namespace tbe {

struct ForkOptions {
  int ranks = 1;
  double timeout_seconds = 0;
  /// A rank that is meant to die or to freeze. It is not waited for.
  int lost_rank = -1;
};

/// Returns what was wrong on its rank, or "".
using RankCheck = std::function<std::string(const std::shared_ptr<Communicator>&)>;

/// Runs `check` in each child, and returns their problems, or "". NCCL takes the children for
/// separate hosts that talk over loopback, so they may share a GPU. The caller must not have used
/// CUDA or MPI, since a child cannot inherit those.
std::string on_forked_ranks(const ForkOptions& options, const RankCheck& check);

}  // namespace tbe
