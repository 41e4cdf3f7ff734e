#include "runtime/device/resources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>
#include <sstream>
#include <thread>

#include "config/schema.h"
#include "kernels/cpu/offload_file.h"
#include "tbe/error.h"

namespace tbe {
namespace {

constexpr double kUnlimited = 1e18;

// Room for the 8192 cores that Linux can be built for.
using Mask = std::array<cpu_set_t, 8>;

std::vector<int> own_cores() {
  Mask mask{};
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return {0};
  for (int core = 0; core < static_cast<int>(8 * sizeof(mask)); ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.data())) cores.push_back(core);
  }
  return cores;
}

// A thread that asks for all cores is given those of its cpuset, and no other thread is affected.
int permitted_cores() {
  int count = 0;
  std::thread([&count] {
    Mask all{};
    std::memset(all.data(), 0xff, sizeof(all));
    sched_setaffinity(0, sizeof(all), all.data());
    count = static_cast<int>(own_cores().size());
  }).join();
  return count;
}

// The numbers that a file starts with. A limit of "max" or -1 gives none.
std::vector<double> numbers_in(const std::filesystem::path& file) {
  std::ifstream stream(file);
  std::vector<double> numbers;
  for (double number = 0; stream >> number && number >= 0;) numbers.push_back(number);
  return numbers;
}

// The folders of this process's control group and its parents, for version 1 and version 2.
std::vector<std::filesystem::path> cgroup_folders() {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups("/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    folders.push_back(std::filesystem::path("/sys/fs/cgroup") / controllers);
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// The number after a key, in a file of such pairs.
std::optional<double> number_after(const std::string& key, const std::filesystem::path& file) {
  std::ifstream stream(file);
  for (std::string word; stream >> word;) {
    double number = 0;
    if (word == key && stream >> number) return number;
  }
  return std::nullopt;
}

double available_memory() {
  if (const auto kibibytes = number_after("MemAvailable:", "/proc/meminfo"))
    return *kibibytes * 1024;
  return static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

// Above memory.high a group is throttled to a crawl, so that is a limit too. The use includes
// cached files, which make way. Version 1 counts those of the group's children only under "total_".
double room_in_cgroup(const std::filesystem::path& folder) {
  double limit = kUnlimited;
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    for (const double bytes : numbers_in(folder / file)) limit = std::min(limit, bytes);
  }
  double used = 0;
  for (const char* file : {"memory.current", "memory.usage_in_bytes"}) {
    for (const double bytes : numbers_in(folder / file)) used = bytes;
  }
  const std::filesystem::path stat = folder / "memory.stat";
  for (const std::string cache : {"active_file", "inactive_file"})
    used -= number_after("total_" + cache, stat).value_or(number_after(cache, stat).value_or(0));
  return std::clamp(limit - used, 0.0, limit);
}

}  // namespace

std::string HostView::encode() const {
  return fmt::format("{}\n{} {} {} {}", name, permitted_cores, core_quota, free_memory,
                     fmt::join(cores, " "));
}

HostView HostView::decode(const std::string& text) {
  std::istringstream stream(text);
  HostView view;
  std::getline(stream, view.name);
  stream >> view.permitted_cores >> view.core_quota >> view.free_memory;
  view.cores.assign(std::istream_iterator<int>(stream), {});
  return view;
}

HostView look_at_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  HostView view{name.data(), own_cores(), permitted_cores(), kUnlimited, available_memory()};
  for (const std::filesystem::path& folder : cgroup_folders()) {
    view.free_memory = std::min(view.free_memory, room_in_cgroup(folder));
    std::vector<double> quota_and_period;
    for (const char* file : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      std::ranges::copy(numbers_in(folder / file), std::back_inserter(quota_and_period));
    }
    if (quota_and_period.size() == 2) {
      view.core_quota = std::min(view.core_quota, quota_and_period[0] / quota_and_period[1]);
    }
  }
  return view;
}

Share share_of(const std::vector<HostView>& ranks, int rank) {
  const HostView& own = ranks[rank];
  std::map<int, int> users;
  int neighbours = 0;
  for (const HostView& other : ranks) {
    if (other.name != own.name) continue;
    ++neighbours;
    for (const int core : other.cores) ++users[core];
  }
  double cores = 0;
  for (const int core : own.cores) cores += 1.0 / users[core];
  cores = std::min(cores, own.core_quota / neighbours);
  const auto usable = static_cast<int>(std::min<double>(own.permitted_cores, own.core_quota));
  return {.threads = std::max(1, static_cast<int>(cores + 1e-6)),
          .memory = std::floor(own.free_memory / neighbours),
          .idle_cores = std::max(0, usable - static_cast<int>(users.size())),
          .neighbours = neighbours};
}

double offload_budget(const Config& config, const Share& of_host, bool on_gpus) {
  if (config.runtime.offload_budget > 0) return static_cast<double>(config.runtime.offload_budget);
  // Pinned pages cannot make way for anything, so the host keeps some.
  if (on_gpus) return std::floor(0.9 * of_host.memory);
  try {
    const cpu::OffloadFolder folder = cpu::find_offload_folder(config.runtime.offload_folder);
    const double share = folder.free_bytes / of_host.neighbours;
    if (!folder.in_memory) return std::floor(share);
    // A RAM disk is no remedy for a lack of memory, so the planner must not propose it.
    return all_resident(config.tables) ? 0 : std::floor(std::min(share, of_host.memory / 2));
  } catch (const ConfigError&) {
    if (all_resident(config.tables)) return 0;
    throw;
  }
}

}  // namespace tbe
