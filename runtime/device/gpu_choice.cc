#include "runtime/device/gpu_choice.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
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
  // NCCL takes processes with different values of this for separate hosts, and so for separate
  // GPUs.
  const char* host_id = std::getenv("NCCL_HOSTID");
  if (has_twins(peers.gather(choice.gpu.uuid + (host_id == nullptr ? "" : host_id)))) {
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

}  // namespace tbe
