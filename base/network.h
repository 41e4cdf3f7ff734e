// This machine's addresses.
#pragma once

#include <string>
#include <vector>

namespace tbe {

/// Those of the named interfaces or, without names, of all that are running but the loopback.
/// IPv6 addresses come last, without those that hold on one link only.
std::vector<std::string> interface_addresses(const std::vector<std::string>& names = {});

}  // namespace tbe
