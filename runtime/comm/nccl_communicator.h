// GPU memory between ranks that each have a GPU and a process of their own.
#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// Why NCCL cannot be used in this process, or "".
std::string nccl_problem();

struct NcclOptions {
  double timeout_seconds = 300;
  /// Sends a rank's own extent too, so that one GPU is enough to try sends and receives.
  bool to_self = false;
};

/// Collective. The peers carry its start-up and its failures, and with the backend must outlive it.
std::shared_ptr<Communicator> nccl_communicator(Peers& peers, Backend& backend,
                                                const NcclOptions& options);

}  // namespace tbe
