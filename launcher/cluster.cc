#include "launcher/commands.h"

#include <fmt/format.h>

#include "runtime/device/hardware.h"
#include "tbe/error.h"

namespace tbe {

Cluster cluster_to_plan_for(const Config& config, int ranks) {
  const RuntimeConfig& runtime = config.runtime;
  if (config.hardware.preset == HardwarePreset::kH100 && runtime.backend != BackendType::kCpu) {
    // The defaults are a DGX H100's: what start-up leaves of a GPU's 80 GB, and an eighth of the
    // host's 2 TB.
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
          .hosts = std::vector<int>(on_gpus ? 0 : ranks)};
}

}  // namespace tbe
