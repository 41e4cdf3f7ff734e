// Programs that the launcher starts, and the certainty that they are gone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

/// In a session of its own, so that Ctrl-C reaches only the launcher. It gets SIGTERM if that dies.
class Process {
 public:
  /// Gets what it writes, in pieces of any size. `stream` is 0 for its output and 1 for its errors.
  using Listener = std::function<void(int stream, std::string_view text)>;

  /// `variables` are NAME=VALUE, and yield to those that are already set. Throws ConfigError if
  /// there is no such program.
  Process(const std::vector<std::string>& command, const std::vector<std::string>& variables,
          Listener listener);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Kills it, if it still runs.
  ~Process();

  /// Passes on its output until it has exited, for so long at most. The status of one that a signal
  /// ended is 128 and its number.
  std::optional<int> wait(double seconds);
  /// Asks it to end, and kills it after so long.
  void end(double seconds);

 private:
  struct Child;
  std::unique_ptr<Child> child_;
};

/// Makes this process the parent of whatever its descendants leave behind.
void adopt_orphans();
/// Ends all of its children but those that it had before `adopt_orphans`, gently at first.
void end_orphans();

/// Its path, from the PATH unless it is one. Throws ConfigError.
std::string find_program(const std::string& name);
/// The one beside this program or, if there is none, the name alone.
std::string sibling_program(const std::string& name);

}  // namespace tbe
