// Which device each rank takes, and how much of its host it may use.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/cuda/gpu.h"
#include "runtime/comm/peers.h"
#include "runtime/device/resources.h"
#include "sharding/plan.h"

namespace tbe {

struct Hardware {
  std::shared_ptr<Device> device;
  /// All ranks have the same: the least budget and the most threads that any of them has.
  Cluster cluster;
  /// The threads for work that stays on the host, whatever the device.
  int host_threads = 1;
  /// Why the ranks' GPUs cannot use NCCL, or "". All ranks have the same.
  std::string no_nccl;
  /// What was chosen and why, such as "cpu (avx2, 4 threads), since there is no NVIDIA driver".
  std::string description;
  std::vector<std::string> warnings;
};

/// Collective. All ranks get a GPU, or none does. `hosts` is by rank.
Hardware choose_hardware(Peers& peers, const std::vector<HostView>& hosts, const Config& config);

/// The bytes that each of a GPU's `users` may plan with, once NCCL and cuBLAS have had theirs.
double share_of_gpu(const cuda::Gpu& gpu, int users);

}  // namespace tbe
