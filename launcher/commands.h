// The commands that act on a running job. Each prints its answer, and returns the exit status.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tbe {

int show_status(const std::filesystem::path& run, bool json, double timeout_seconds);

/// `command` is checkpoint, pause, resume, stop or set. `stop` returns once the run is unlocked.
int give_command(const std::filesystem::path& run, const std::string& command,
                 const std::vector<std::string>& arguments, double timeout_seconds);

}  // namespace tbe
