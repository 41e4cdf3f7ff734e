// Tells from the ranks' heartbeats whether a job has stalled, and which rank holds it up.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

/// Ranks beat, and the watchdog looks, this often.
inline double beat_seconds(double timeout) { return std::clamp(timeout / 20, 0.01, 0.25); }

struct Beat {
  std::string host{};
  int pid = 0;
  /// Steps done.
  int64_t step = 0;
  std::string phase = "starting";
  /// For peers, in its latest collective call; it has begun `meetings` of those.
  bool waiting = false;
  int64_t meetings = 0;
  /// Since it last did anything.
  double idle_seconds = 0;
};

struct Watched {
  enum class State { kAbsent, kJoined, kEnded };
  State state = State::kAbsent;
  Beat beat{};
  /// Since its latest beat or, before the first, since the job began.
  double silent_seconds = 0;
};

/// Such as `rank 2 on node7 died at step 12, while reading`.
std::string tell_of(int rank, const Beat& beat, const std::string& what);

std::string with_advice(const std::string& culprit, double timeout_seconds);

/// Empty while nothing has stood still for the timeout.
std::string find_stall(const std::vector<Watched>& ranks, double timeout_seconds);

}  // namespace tbe
