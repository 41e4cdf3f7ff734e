#include "worker/binding.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "runtime/resources.h"

namespace tbe {
namespace {

int topology(int core, const char* key) {
  int value = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", core, key)) >> value;
  return value;
}

}  // namespace

std::vector<int> cores_for(std::vector<Core> cores, int local_rank, int local_ranks) {
  std::ranges::sort(cores);
  const auto count = static_cast<int>(cores.size());
  const bool enough = count >= local_ranks;
  std::vector<int> own;
  for (int i = 0; i < count; ++i) {
    if (!enough || i * local_ranks / count == local_rank) own.push_back(cores[i].number);
  }
  return own;
}

void bind_to_share(int local_rank, int local_ranks) {
  std::vector<Core> cores;
  for (const int core : look_at_host().cores)
    cores.push_back({topology(core, "physical_package_id"), topology(core, "core_id"), core});
  std::array<cpu_set_t, 8> mask{};
  for (const int core : cores_for(cores, local_rank, local_ranks))
    CPU_SET_S(core, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

}  // namespace tbe
