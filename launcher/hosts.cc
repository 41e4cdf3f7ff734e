#include "launcher/hosts.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "base/encoding.h"
#include "base/text.h"
#include "job/control/run_files.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// The name goes into mpirun's command line, and from there into that of ssh.
Host host_of(const std::string& name, const std::string& slots, const std::string& where) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (name.empty() || name.starts_with('-') || !std::ranges::all_of(name, plain))
    throw ConfigError(fmt::format("{}: {} is not the name of a host", where, quote(name)));
  Host host{name};
  const char* const end = slots.data() + slots.size();
  if (!slots.empty() && (std::from_chars(slots.data(), end, host.slots).ptr != end ||
                         host.slots < 1 || host.slots > 1 << 16))
    throw ConfigError(fmt::format("{}: {} is not a number of slots", where, quote(slots)));
  return host;
}

std::vector<Host> assign_slots(const std::vector<Host>& named, int ranks,
                               const std::string& where) {
  if (named.empty()) throw ConfigError(where + " names no host");
  const auto open = static_cast<int>(std::ranges::count(named, 0, &Host::slots));
  const int share = open == 0 ? 0 : std::max(1, (ranks - count_slots(named) + open - 1) / open);
  std::vector<Host> hosts;
  for (const Host& each : named) {
    auto found = std::ranges::find(hosts, each.name, &Host::name);
    if (found == hosts.end()) found = hosts.insert(found, {each.name});
    found->slots += each.slots > 0 ? each.slots : share;
  }
  if (count_slots(hosts) >= ranks) return hosts;
  throw ConfigError(
      fmt::format("{} has {} for {} ranks", where, counted(count_slots(hosts), "slot"), ranks));
}

}  // namespace

std::vector<Host> parse_hosts(const std::string& list, int ranks) {
  std::vector<Host> hosts;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    const size_t colon = item.find(':');
    hosts.push_back(host_of(item.substr(0, colon),
                            colon == std::string::npos ? "" : item.substr(colon + 1), "--hosts"));
  }
  return assign_slots(hosts, ranks, "--hosts");
}

std::vector<Host> read_hostfile(const std::string& path, int ranks) {
  std::ifstream file(path);
  if (!file) {
    throw ConfigError(fmt::format("cannot read the hostfile {}: {}", quote(path),
                                  std::generic_category().message(errno)));
  }
  std::istringstream lines(decoded((std::ostringstream() << file.rdbuf()).str()));
  constexpr std::string_view kSlots = "slots=";
  std::vector<Host> hosts;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{}:{}", printable(path), ++number);
    std::istringstream words(line.substr(0, line.find('#')));
    std::string name;
    if (!(words >> name)) continue;
    std::string slots;
    for (std::string word; words >> word; slots = word.substr(kSlots.size())) {
      if (!word.starts_with(kSlots))
        throw ConfigError(
            fmt::format("{}: {} is not supported: write NAME or NAME slots=N", where, quote(word)));
    }
    hosts.push_back(host_of(name, slots, where));
  }
  return assign_slots(hosts, ranks, printable(path));
}

int count_slots(const std::vector<Host>& hosts) {
  int64_t slots = 0;
  for (const Host& host : hosts) slots += host.slots;
  return static_cast<int>(std::min<int64_t>(slots, 1 << 30));
}

std::vector<Host> fill(const std::vector<Host>& hosts, int ranks) {
  std::vector<Host> used;
  for (const Host& host : hosts) {
    if (ranks > 0) used.push_back({host.name, std::min(host.slots, ranks)});
    ranks -= host.slots;
  }
  return used;
}

bool spans_hosts(const std::vector<Host>& hosts) {
  return std::ranges::any_of(hosts, [own = host_name()](const Host& host) {
    return host.name != own && host.name != "localhost" && host.name != "127.0.0.1";
  });
}

}  // namespace tbe
