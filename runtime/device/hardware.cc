#include "runtime/device/hardware.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "config/schema.h"
#include "kernels/cpu/device.h"
#include "runtime/comm/nccl_communicator.h"
#include "tbe/error.h"

namespace tbe {
namespace {

struct GpuChoice {
  /// Its `problem` is the same on all ranks.
  cuda::Gpu gpu;
  /// The ranks on this GPU, this one included.
  int users = 1;
  std::string no_nccl{};
};

bool has_twins(const std::vector<std::string>& names) {
  return std::set(names.begin(), names.end()).size() < names.size();
}

GpuChoice choose_gpu(Peers& peers, const std::vector<HostView>& hosts, int64_t wanted) {
  const std::string& host = hosts[peers.rank()].name;
  GpuChoice choice{
      cuda::find_gpu(static_cast<int>(wanted < 0 ? local_rank(hosts, peers.rank()) : wanted))};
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

Share start_cpu(const RuntimeConfig& runtime, const Share& of_host, const HostView& own,
                const std::string& no_gpu, Hardware& chosen) {
  if (runtime.backend == BackendType::kCuda)
    throw ConfigError(R"(runtime.backend is "cuda", but )" + no_gpu);
  if (runtime.graph_ids > 0) {
    throw ConfigError("runtime.graph_ids needs the cuda backend" +
                      (no_gpu.empty() ? "" : ", but " + no_gpu));
  }
  const Share share = of_host.unless_set_in(runtime);
  chosen.device =
      std::make_shared<cpu::CpuDevice>(runtime.simd, share.threads, runtime.offload_folder);
  chosen.host_threads = chosen.device->threads();
  chosen.description =
      fmt::format("cpu ({}, {}){}", chosen.device->simd(), counted(share.threads, "thread"),
                  no_gpu.empty() ? "" : ", since " + no_gpu);
  if (share.idle_cores > 0 && (runtime.threads == 0 || share.threads > std::ssize(own.cores))) {
    chosen.warnings.push_back(fmt::format(
        "{} of the {} cores of {} lie idle, because no rank's affinity mask holds them; "
        "mpirun --bind-to none frees them",
        share.idle_cores, own.permitted_cores, printable(own.name)));
  }
  return share;
}

Share start_gpu(const RuntimeConfig& runtime, const GpuChoice& choice, Hardware& chosen) {
  chosen.device = cuda::make_device(choice.gpu, {runtime.plan_batch_size, runtime.graph_ids});
  chosen.no_nccl = choice.no_nccl;
  chosen.description =
      fmt::format("cuda ({}, {})", printable(choice.gpu.name), chosen.device->simd());
  if (runtime.threads > 1) chosen.warnings.emplace_back("runtime.threads has no effect on a GPU");
  if (runtime.simd != Simd::kAuto)
    chosen.warnings.emplace_back("runtime.simd has no effect on a GPU");
  Share share = Share{.memory = share_of_gpu(choice.gpu, choice.users)}.unless_set_in(runtime);
  share.threads = 1;
  return share;
}

void warn_of_offloading(const std::string& folder, bool on_gpus,
                        std::vector<std::string>& warnings) {
  if (on_gpus) {
    if (!folder.empty()) warnings.emplace_back("runtime.offload_folder has no effect on a GPU");
  } else if (const cpu::OffloadFolder found = cpu::find_offload_folder(folder); found.in_memory) {
    warnings.push_back(
        fmt::format("{} is a RAM disk, so offloading frees no memory: set runtime.offload_folder",
                    quote(found.path)));
  } else if (found.copies_on_write) {
    warnings.push_back(fmt::format(
        "{} is on ZFS, which reserves no space: if it fills up, the job ends with SIGBUS",
        quote(found.path)));
  }
}

double least_of_ranks(Peers& peers, double own) {
  for (const std::string& other : peers.gather(std::to_string(std::llround(own))))
    own = std::min(own, std::stod(other));
  return own;
}

}  // namespace

Hardware choose_hardware(Peers& peers, const std::vector<HostView>& hosts, const Config& config) {
  const RuntimeConfig& runtime = config.runtime;
  const bool wants_gpus = runtime.backend != BackendType::kCpu;
  const GpuChoice choice = wants_gpus ? choose_gpu(peers, hosts, runtime.gpu) : GpuChoice();
  const bool on_gpus = wants_gpus && choice.gpu.problem.empty();
  const Share of_host = share_of(hosts, peers.rank());
  Hardware chosen;
  chosen.host_threads = of_host.threads;
  Share share;
  double offload_bytes = 0;
  peers.agree("start-up", [&] {
    share = on_gpus ? start_gpu(runtime, choice, chosen)
                    : start_cpu(runtime, of_host, hosts[peers.rank()], choice.gpu.problem, chosen);
    offload_bytes = offload_budget(config, of_host, on_gpus);
    if (!all_resident(config.tables))
      warn_of_offloading(runtime.offload_folder, on_gpus, chosen.warnings);
  });
  if (runtime.exchange_precision != Precision::kFp32 && peers.size() == 1)
    chosen.warnings.emplace_back("runtime.exchange_precision has no effect on one rank");
  chosen.cluster = {.ranks = peers.size(),
                    .threads = static_cast<int>(-least_of_ranks(peers, -share.threads)),
                    .budget = least_of_ranks(peers, share.memory),
                    .on_gpus = on_gpus,
                    .offload_budget = least_of_ranks(peers, offload_bytes)};
  const std::string simd = chosen.device->simd();
  chosen.cluster.rounds_alike =
      std::ranges::count(peers.gather(simd), simd) == peers.size() || on_gpus;
  for (const HostView& host : hosts) {
    chosen.cluster.hosts.push_back(
        static_cast<int>(std::ranges::find(hosts, host.name, &HostView::name) - hosts.begin()));
  }
  return chosen;
}

double share_of_gpu(const cuda::Gpu& gpu, int users) {
  const double share = gpu.free_memory / users;
  return std::floor(share - std::min(share / 8, 0x1p31));
}

}  // namespace tbe
