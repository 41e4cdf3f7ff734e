#include "runtime/gpu_choice.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/comm/nccl_communicator.h"
#include "tbe/error.h"

namespace tbe {
namespace {

bool has_twins(const std::vector<std::string>& names) {
  return std::set(names.begin(), names.end()).size() < names.size();
}

}  // namespace

GpuChoice choose_gpu(Peers& peers, const std::vector<HostView>& hosts, int64_t wanted) {
  const std::string& host = hosts[peers.rank()].name;
  const auto local_rank =
      std::ranges::count(hosts.begin(), hosts.begin() + peers.rank(), host, &HostView::name);
  GpuChoice choice{cuda::find_gpu(static_cast<int>(wanted < 0 ? local_rank : wanted))};
  peers.agree("start-up", [&] {
    if (wanted < 0 || (choice.gpu.problem.empty() && wanted < choice.gpu.visible)) return;
    throw ConfigError(
        fmt::format("runtime.gpu is {}, but {}", wanted,
                    choice.gpu.problem.empty()
                        ? fmt::format("the last that is visible is {}", choice.gpu.visible - 1)
                        : choice.gpu.problem));
  });
  choice.gpu.problem = peers.first_problem(choice.gpu.problem);
  if (!choice.gpu.problem.empty() || peers.size() == 1) return choice;

  const std::vector<std::string> gpus = peers.gather(choice.gpu.uuid);
  choice.users = static_cast<int>(std::ranges::count(gpus, choice.gpu.uuid));
  if (has_twins(gpus)) {
    choice.no_nccl = "ranks share a GPU, which NCCL refuses";
  } else if (has_twins(peers.gather(fmt::format("{} {}", host, getpid())))) {
    // One rank's allocation waits for every device of its process, and so for a kernel of NCCL that
    // may be waiting for that rank.
    choice.no_nccl = "ranks share a process, in which NCCL could deadlock";
  } else {
    choice.no_nccl = peers.first_problem(nccl_problem());
  }
  return choice;
}

double share_of_gpu(const cuda::Gpu& gpu, int users) {
  const double share = gpu.free_memory / users;
  return std::floor(share - std::min(share / 8, 0x1p31));
}

Cluster cluster_on_this_host(const Config& config, int ranks) {
  const RuntimeConfig& runtime = config.runtime;
  if (config.hardware.preset == HardwarePreset::kH100 && runtime.backend != BackendType::kCpu) {
    // Of a DGX H100: what start-up leaves of a GPU's 80 GB, and an eighth of the host's 2 TB.
    const auto unless_set = [](int64_t set, double usual) {
      return set > 0 ? static_cast<double>(set) : usual;
    };
    return {.ranks = ranks,
            .budget = unless_set(runtime.memory_budget, 76 * 0x1p30),
            .on_gpus = true,
            .offload_budget = unless_set(runtime.offload_budget, 240e9)};
  }
  const Share of_host = share_of(std::vector(ranks, look_at_host()), 0);
  Share share = of_host;
  bool on_gpus = runtime.backend == BackendType::kCuda;
  if (runtime.backend == BackendType::kAuto || (on_gpus && runtime.memory_budget == 0)) {
    const cuda::Gpu gpu = cuda::find_gpu(0);
    if (on_gpus && !gpu.problem.empty()) {
      throw ConfigError(fmt::format("set runtime.memory_budget to plan for GPUs elsewhere: here {}",
                                    gpu.problem));
    }
    on_gpus = gpu.problem.empty();
    if (on_gpus) share.memory = share_of_gpu(gpu, (ranks + gpu.visible - 1) / gpu.visible);
  }
  share = share.unless_set_in(runtime);
  return {.ranks = ranks,
          .threads = on_gpus ? 1 : share.threads,
          .budget = share.memory,
          .on_gpus = on_gpus,
          .offload_budget = offload_budget(config, of_host, on_gpus),
          .ranks_per_host = on_gpus ? 0 : ranks};
}

}  // namespace tbe
