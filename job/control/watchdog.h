// Tells from the ranks' heartbeats whether a job has stalled, and which rank holds it up.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

/// The seconds between two heartbeats of a rank, and between two checks of the watchdog.
inline double beat_seconds(double timeout) { return std::clamp(timeout / 20, 0.01, 0.25); }

struct Beat {
  std::string host{};
  int pid = 0;
  /// The number of steps done.
  int64_t step = 0;
  std::string phase = "starting";
  /// Whether the rank waits for its peers in a collective, and how many collectives it has begun.
  bool waiting = false;
  int64_t meetings = 0;
  /// The time since the rank last made progress.
  double idle_seconds = 0;
};

struct Watched {
  enum class State { kAbsent, kJoined, kEnded };
  State state = State::kAbsent;
  Beat beat{};
  /// The time since the rank's latest heartbeat or, before the first, since the job began.
  double silent_seconds = 0;
};

/// Returns text such as `rank 2 on node7 died at step 12, while reading`.
std::string tell_of(int rank, const Beat& beat, const std::string& what);

std::string with_advice(const std::string& culprit, double timeout_seconds);

/// Describes the stall, or returns "" if no rank has stood still for the timeout.
std::string find_stall(const std::vector<Watched>& ranks, double timeout_seconds);

}  // namespace tbe
