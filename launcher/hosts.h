// The hosts of a job, and which ranks go to each.
#pragma once

#include <string>
#include <vector>

namespace tbe {

struct Host {
  std::string name;
  /// The most ranks that it takes.
  int slots = 0;

  bool operator==(const Host&) const = default;
};

/// From `a:4,b:4`, or from the lines of a file such as `a slots=4`. One without a number gets an
/// even share of the ranks, and one that is named again gets that many more. They throw
/// ConfigError.
std::vector<Host> parse_hosts(const std::string& list, int ranks);
std::vector<Host> read_hostfile(const std::string& path, int ranks);

int count_slots(const std::vector<Host>& hosts);
/// Fills them in order, with `ranks` at most.
std::vector<Host> fill(const std::vector<Host>& hosts, int ranks);

/// Whether any is not this one.
bool spans_hosts(const std::vector<Host>& hosts);

}  // namespace tbe
