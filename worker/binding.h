// Gives the ranks of a host their own cores, near their GPUs.
#pragma once

#include <compare>
#include <set>
#include <vector>

#include "tbe/config.h"

namespace tbe {

struct Core {
  int package = 0;
  /// The hardware threads of one core have the same.
  int physical = 0;
  int number = 0;

  auto operator<=>(const Core&) const = default;
};

/// `near` has an entry for each rank of the host: the cores on the NUMA node of its GPU, if known.
/// The ranks of a node share its cores evenly, and neighbours stay together. If a node has too few,
/// the ranks share all cores in that way, and if even those are too few, each rank gets them all.
std::vector<int> cores_for(std::vector<Core> cores, int local_rank,
                           const std::vector<std::set<int>>& near);

/// Binds this thread, and those that it starts, to its share of the cores that it may run on.
void bind_to_share(int local_rank, int local_ranks, const RuntimeConfig& runtime);

}  // namespace tbe
