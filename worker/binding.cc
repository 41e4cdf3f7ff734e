#include "worker/binding.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "kernels/cuda/gpu.h"
#include "runtime/device/resources.h"

namespace tbe {
namespace {

int topology(int core, const char* key) {
  int value = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", core, key)) >> value;
  return value;
}

// The file reads like "0-15,32-47".
std::set<int> cores_near(const std::string& pci_address) {
  std::ifstream list(fmt::format("/sys/bus/pci/devices/{}/local_cpulist", pci_address));
  std::set<int> cores;
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int core = first; core <= last; ++core) cores.insert(core);
  }
  return cores;
}

std::vector<int> even_share(const std::vector<Core>& cores, int64_t index, int64_t shares) {
  const int64_t count = std::ssize(cores);
  std::vector<int> own;
  for (int64_t i = 0; i < count; ++i) {
    if (count < shares || i * shares / count == index) own.push_back(cores[i].number);
  }
  return own;
}

}  // namespace

std::vector<int> cores_for(std::vector<Core> cores, int local_rank,
                           const std::vector<std::set<int>>& near) {
  std::ranges::sort(cores);
  const auto cores_of = [&](const std::set<int>& node) {
    std::vector<Core> found = cores;
    std::erase_if(found, [&](const Core& core) { return !node.contains(core.number); });
    return found;
  };
  const bool all_fit = std::ranges::all_of(near, [&](const std::set<int>& node) {
    return std::ssize(cores_of(node)) >= std::ranges::count(near, node);
  });
  if (!all_fit) return even_share(cores, local_rank, std::ssize(near));
  const std::set<int>& node = near[local_rank];
  return even_share(cores_of(node), std::count(near.begin(), near.begin() + local_rank, node),
                    std::ranges::count(near, node));
}

void bind_to_share(int local_rank, int local_ranks, const RuntimeConfig& runtime) {
  std::vector<Core> cores;
  for (const int core : look_at_host().cores)
    cores.push_back({topology(core, "physical_package_id"), topology(core, "core_id"), core});
  // Slurm may put more ranks on a host than the average that it tells of.
  std::vector<std::set<int>> near(std::max(local_ranks, local_rank + 1));
  for (int r = 0; r < std::ssize(near) && runtime.backend != BackendType::kCpu; ++r)
    near[r] = cores_near(cuda::pci_address(runtime.gpu < 0 ? r : static_cast<int>(runtime.gpu)));
  std::array<cpu_set_t, 8> mask{};
  for (const int core : cores_for(cores, local_rank, near))
    CPU_SET_S(core, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

}  // namespace tbe
