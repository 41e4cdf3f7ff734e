// The command line of `tbe-worker`.
#pragma once

#include <functional>
#include <memory>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

struct Command {
  /// Collective. Empty if --help or --version was all.
  std::function<void(const std::shared_ptr<Communicator>&)> run;
  /// For the ranks to find each other.
  double timeout_seconds = RuntimeConfig().timeout_seconds;
};

/// Also loads the job file. It throws ConfigError, and talks to no other rank.
Command parse_command(int argc, char** argv);

}  // namespace tbe
