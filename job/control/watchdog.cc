#include "job/control/watchdog.h"

#include <fmt/format.h>

#include <functional>

#include "base/text.h"

namespace tbe {
namespace {

using State = Watched::State;

std::string name_of_rank(int rank, const Beat& beat) {
  return fmt::format("rank {}{}{}", rank, beat.host.empty() ? "" : " on ", printable(beat.host));
}

// Joins what `tell` says of the first few ranks for which it returns any text.
std::string list(const std::vector<Watched>& ranks,
                 const std::function<std::string(int, const Watched&)>& tell) {
  constexpr int kMostNamed = 4;
  std::string text;
  int count = 0;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const std::string one = ranks[rank].state == State::kEnded ? "" : tell(rank, ranks[rank]);
    if (!one.empty() && ++count <= kMostNamed) text += (count > 1 ? "; " : "") + one;
  }
  return count > kMostNamed ? fmt::format("{}; and {} more", text, count - kMostNamed) : text;
}

bool overdue(const Watched& rank, double timeout) {
  // Filling large tables gives no sign of progress.
  const double timeout_factor = rank.beat.phase == "allocating" && !rank.beat.waiting ? 20 : 1;
  return rank.state != State::kEnded &&
         (rank.silent_seconds >= timeout || rank.beat.idle_seconds >= timeout_factor * timeout);
}

// A rank that waits is never to blame while there is one that is silent, or does not wait.
std::string blame(const std::vector<Watched>& ranks, double timeout) {
  std::string text = list(ranks, [&](int rank, const Watched& each) -> std::string {
    if (each.state == State::kAbsent)
      return name_of_rank(rank, each.beat) + " never joined the job";
    return each.silent_seconds < timeout / 2 ? "" : tell_of(rank, each.beat, "fell silent");
  });
  if (!text.empty()) return text;
  text = list(ranks, [](int rank, const Watched& each) {
    return each.beat.waiting ? "" : tell_of(rank, each.beat, "is late");
  });
  if (!text.empty()) return text;
  int64_t most = 0;
  for (const Watched& each : ranks) most = std::max(most, each.beat.meetings);
  text = list(ranks, [&](int rank, const Watched& each) {
    return each.beat.meetings == most ? "" : tell_of(rank, each.beat, "is behind");
  });
  if (!text.empty()) return text;
  return fmt::format("all ranks wait at step {}, while {}, so the network or a GPU has stalled",
                     ranks.front().beat.step, printable(ranks.front().beat.phase));
}

}  // namespace

std::string tell_of(int rank, const Beat& beat, const std::string& what) {
  return fmt::format("{} {} at step {}, while {}", name_of_rank(rank, beat), what, beat.step,
                     printable(beat.phase));
}

std::string with_advice(const std::string& culprit, double timeout_seconds) {
  return fmt::format(
      "{}. The job stood still for {} s; if that is only slow, raise runtime.timeout_seconds",
      culprit, timeout_seconds);
}

std::string find_stall(const std::vector<Watched>& ranks, double timeout_seconds) {
  const auto is_overdue = [&](const Watched& each) { return overdue(each, timeout_seconds); };
  if (std::ranges::none_of(ranks, is_overdue)) return "";
  return with_advice(blame(ranks, timeout_seconds), timeout_seconds);
}

}  // namespace tbe
