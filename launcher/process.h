// Starts the launcher's child processes, and makes sure that they end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

/// A child in its own session, so that Ctrl-C reaches only the launcher. It gets SIGTERM if the
/// launcher dies.
class Process {
 public:
  /// Gets the child's output, in pieces of any size. `stream` is 0 for stdout and 1 for stderr.
  using Listener = std::function<void(int stream, std::string_view text)>;

  /// `variables` are NAME=VALUE, and do not replace those that are already set. Throws ConfigError
  /// if there is no such program.
  Process(const std::vector<std::string>& command, const std::vector<std::string>& variables,
          Listener listener);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Kills the child, if it still runs.
  ~Process();

  /// Relays the child's output until it exits, for `seconds` at most. Returns its exit status, or
  /// 128 plus the signal that ended it, or nullopt if it still runs.
  std::optional<int> wait(double seconds);
  /// Sends SIGTERM, and SIGKILL after `seconds`.
  void end(double seconds);

 private:
  struct Child;
  std::unique_ptr<Child> child_;
};

/// Makes this process the parent of whatever its descendants leave behind.
void adopt_orphans();
/// Ends all children of this process, by SIGTERM and then SIGKILL, except those that it had before
/// `adopt_orphans`.
void end_orphans();

/// Returns a program's path. It searches the PATH unless `name` is a path. Throws ConfigError,
/// whose message ends with the `advice`.
std::string find_program(const std::string& name, const std::string& advice = "");
/// Returns the path of `name` in this program's folder or, if it is not there, the name alone.
std::string sibling_program(const std::string& name);

}  // namespace tbe
