#include "base/network.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>

namespace tbe {

std::vector<std::string> interface_addresses(const std::vector<std::string>& names) {
  std::vector<std::string> addresses;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return addresses;
  for (const auto& [family, size] :
       {std::pair(AF_INET, sizeof(sockaddr_in)), std::pair(AF_INET6, sizeof(sockaddr_in6))}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      const bool is_wanted = names.empty()
                                 ? (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING
                                 : std::ranges::count(names, each->ifa_name) > 0;
      if (!is_wanted || each->ifa_addr == nullptr || each->ifa_addr->sa_family != family) continue;
      std::array<char, NI_MAXHOST> text{};
      getnameinfo(each->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
      // A link-local address ends in % and its interface.
      if (std::ranges::count(text, '%') == 0) addresses.emplace_back(text.data());
    }
  }
  freeifaddrs(first);
  return addresses;
}

}  // namespace tbe
