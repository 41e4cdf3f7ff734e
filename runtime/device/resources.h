// The cores and memory of a host, and how the ranks on it share them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tbe/config.h"

namespace tbe {

/// What one rank sees of its host.
struct HostView {
  std::string name;
  /// The rank's affinity mask.
  std::vector<int> cores;
  /// Cores that the mask could hold, and cores' worth of time that a container's quota allows.
  int permitted_cores = 0;
  double core_quota = 0;
  /// Bytes that can be had without swapping or passing a container's limit.
  double free_memory = 0;

  std::string encode() const;
  static HostView decode(const std::string& text);
};

HostView look_at_host();

/// How many lower ranks are on this rank's host. `hosts` is by rank.
inline int64_t local_rank(const std::vector<HostView>& hosts, int rank) {
  return std::ranges::count(hosts.begin(), hosts.begin() + rank, hosts[rank].name, &HostView::name);
}

struct Share {
  int threads = 1;
  double memory = 0;
  /// Cores of this host that no rank of the job may run on.
  int idle_cores = 0;
  /// The ranks of this host.
  int neighbours = 1;

  Share unless_set_in(const RuntimeConfig& runtime) const {
    return {runtime.threads > 0 ? static_cast<int>(runtime.threads) : threads,
            runtime.memory_budget > 0 ? static_cast<double>(runtime.memory_budget) : memory,
            idle_cores, neighbours};
  }
};

/// A rank's bytes in the slower tier, given its share of the host. Throws ConfigError for a folder
/// that is needed and of no use.
double offload_budget(const Config& config, const Share& of_host, bool on_gpus);

/// A core is shared evenly by the ranks whose masks hold it, and memory by all ranks of the host.
Share share_of(const std::vector<HostView>& ranks, int rank);

}  // namespace tbe
