// The command line of `tbe-worker bench`.
#pragma once

#include <functional>

#include "cli/arguments.h"
#include "cli/worker_command.h"

namespace tbe {

/// Adds the flags. The returned function makes the command, once `app` has been parsed.
std::function<Command()> add_bench(CLI::App& app);

}  // namespace tbe
