// Sorts the output of `mpirun --tag-output` into a log for each rank, and shows that of rank 0.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

namespace tbe {

/// Writes a line to standard output (0) or standard error (1). The line is dropped if the write
/// would block, since a pager must not stall the launcher.
void echo(int stream, const std::string& line);

class Logs {
 public:
  explicit Logs(std::filesystem::path folder);

  /// Takes mpirun's output, as a Process::Listener.
  void take(int stream, std::string_view text);
  /// Logs any last lines that have no newline.
  void flush();

  /// The first error that a rank printed or, without one, the start of what mpirun said itself.
  std::string complaint() const { return error_.empty() ? stderr_start_ : error_; }

 private:
  void split_by_rank(int stream, std::string_view line);
  void write(int stream, int rank, const std::string& line);

  std::filesystem::path folder_;
  std::array<std::string, 2> unfinished_;
  std::string error_;
  std::string stderr_start_;
};

}  // namespace tbe
