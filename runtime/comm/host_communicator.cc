#include "runtime/comm/host_communicator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/poll.h"

namespace tbe {

void check_rank(int rank, int size) {
  if (rank < 0 || rank >= size)
    throw ConfigError(fmt::format("there is no rank {} among {}", rank, size));
}

std::string timeout_message(int rank, double seconds, const std::vector<int>& late) {
  if (is_interrupted()) return fmt::format("rank {} was interrupted", rank);
  const std::span listed(late.data(), std::min<size_t>(late.size(), 8));
  return fmt::format(
      "rank {} waited {} s for rank{} {}{} and gave up; if that is only slow, raise "
      "runtime.timeout_seconds",
      rank, seconds, late.size() > 1 ? "s" : "", fmt::join(listed, ", "),
      late.size() > listed.size() ? " and others" : "");
}

std::string abort_message(int rank, const std::string& reason) {
  return fmt::format("rank {} failed: {}", rank, reason);
}

std::string gpu_timeout_reason(double seconds, bool has_peers) {
  if (is_interrupted()) return "it was interrupted";
  return fmt::format(
      "its GPU did not finish within {} s{}; if that is only slow, raise runtime.timeout_seconds",
      seconds, has_peers ? ", perhaps for a stalled peer" : "");
}

std::string HostCommunicator::mismatch_message(int peer) const {
  return fmt::format(
      "rank {} got a message of the wrong size from rank {}: all ranks must make the same calls "
      "in the same order",
      rank_, peer);
}

}  // namespace tbe
