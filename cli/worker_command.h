// The command line of `tbe-worker`.
#pragma once

#include <functional>
#include <memory>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

class Supervision;

struct Command {
  /// All ranks call this. It is empty after --help or --version.
  std::function<void(const std::shared_ptr<Communicator>&)> run;
  /// How long the ranks may take to find each other.
  double timeout_seconds = RuntimeConfig().timeout_seconds;
  /// Only training has a supervision.
  std::shared_ptr<Supervision> supervision{};
};

/// For training, this also loads the job file and locks the run. It waits for no other rank.
Command parse_command(int argc, char** argv);

}  // namespace tbe
