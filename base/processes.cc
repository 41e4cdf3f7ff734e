#include "base/processes.h"

#include <fstream>
#include <sstream>

namespace tbe {
namespace {

std::string first_line(pid_t pid, const char* file) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/" + file), line);
  return line;
}

}  // namespace

pid_t parent_of(pid_t pid) {
  // It reads "pid (name) state parent", and the name may hold anything.
  const std::string line = first_line(pid, "stat");
  char state = 0;
  pid_t parent = 0;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
  return parent;
}

std::string name_of_process(pid_t pid) { return first_line(pid, "comm"); }

bool was_started_with(pid_t pid, const std::string& variable) {
  std::ifstream environment("/proc/" + std::to_string(pid) + "/environ");
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.starts_with(variable + "=")) return true;
  }
  return false;
}

}  // namespace tbe
