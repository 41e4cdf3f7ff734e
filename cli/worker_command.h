// The command line of `tbe-worker`.
#pragma once

#include <functional>
#include <memory>

#include "cli/arguments.h"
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

/// Adds the flags of `bench`. The returned function makes the command, once `app` has been parsed.
std::function<Command()> add_bench(CLI::App& app);

}  // namespace tbe
