#include "base/processes.h"

#include <filesystem>
#include <fstream>
#include <sstream>

namespace tbe {
namespace {

std::filesystem::path file_of(pid_t pid, const char* name) {
  return std::filesystem::path("/proc") / std::to_string(pid) / name;
}

}  // namespace

pid_t parent_of(pid_t pid) {
  // It reads "pid (name) state parent", and the name may hold anything.
  std::string line;
  std::getline(std::ifstream(file_of(pid, "stat")), line);
  char state = 0;
  pid_t parent = 0;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
  return parent;
}

std::string name_of_process(pid_t pid) {
  std::error_code ignored;
  return std::filesystem::read_symlink(file_of(pid, "exe"), ignored).filename();
}

bool was_started_with(pid_t pid, const std::string& variable) {
  std::ifstream environment(file_of(pid, "environ"));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.starts_with(variable + "=")) return true;
  }
  return false;
}

}  // namespace tbe
