// The command line of `tbe-worker bench`.
#pragma once

#include <functional>

#include "cli/arguments.h"
#include "cli/worker_command.h"

namespace tbe {

/// Returns what makes the command, once `app` is parsed.
std::function<Command()> add_bench(CLI::App& app);

}  // namespace tbe
