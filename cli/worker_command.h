// The command line of `tbe-worker`.
#pragma once

#include <functional>
#include <memory>

#include "tbe/communicator.h"
#include "tbe/config.h"

namespace tbe {

class Supervision;

struct Command {
  /// Collective. Empty if --help or --version was all.
  std::function<void(const std::shared_ptr<Communicator>&)> run;
  /// For the ranks to find each other.
  double timeout_seconds = RuntimeConfig().timeout_seconds;
  /// Of training.
  std::shared_ptr<Supervision> supervision{};
};

/// For training, it also loads the job file and takes the run's folder. It waits for no other rank.
Command parse_command(int argc, char** argv);

}  // namespace tbe
