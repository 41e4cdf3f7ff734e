// Facts about other processes, from /proc.
#pragma once

#include <sys/types.h>

#include <string>

namespace tbe {

/// These return 0 and "" for a process that is gone. The name is that of the executable file.
pid_t parent_of(pid_t pid);
std::string name_of_process(pid_t pid);

/// Whether the process was started with this environment variable.
bool was_started_with(pid_t pid, const std::string& variable);

}  // namespace tbe
