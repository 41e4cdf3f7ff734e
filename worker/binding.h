// Gives the ranks of a host their own cores.
#pragma once

#include <compare>
#include <vector>

namespace tbe {

struct Core {
  int package = 0;
  /// The hardware threads of one core have the same.
  int physical = 0;
  int number = 0;

  auto operator<=>(const Core&) const = default;
};

/// An even share in which neighbours stay together, or all of them if there are more ranks than
/// that.
std::vector<int> cores_for(std::vector<Core> cores, int local_rank, int local_ranks);

/// Binds this thread, and those that it starts, to its share of the cores that it may run on.
void bind_to_share(int local_rank, int local_ranks);

}  // namespace tbe
