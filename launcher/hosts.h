// The hosts of a job, and which ranks go to each.
#pragma once

#include <string>
#include <vector>

namespace tbe {

struct Host {
  std::string name;
  /// The most ranks that the host may run.
  int slots = 0;

  bool operator==(const Host&) const = default;
};

/// These read a list such as `a:4,b:4`, or a file of lines such as `a slots=4`. A host without a
/// number gets an even share of the ranks, and the slots of a repeated host add up. They throw
/// ConfigError.
std::vector<Host> parse_hosts(const std::string& list, int ranks);
std::vector<Host> read_hostfile(const std::string& path, int ranks);

int count_slots(const std::vector<Host>& hosts);
/// Assigns at most `ranks` ranks to the hosts in order, and returns the hosts that got any.
std::vector<Host> fill(const std::vector<Host>& hosts, int ranks);

/// Whether any of the hosts is another machine than this one.
bool spans_hosts(const std::vector<Host>& hosts);

}  // namespace tbe
