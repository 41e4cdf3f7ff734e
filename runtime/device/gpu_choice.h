// Whether a job runs on GPUs, which one each rank takes, and how their memory travels.
#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/gpu.h"
#include "runtime/comm/peers.h"
#include "runtime/device/resources.h"
#include "sharding/plan.h"

namespace tbe {

struct GpuChoice {
  /// Its `problem` is the same on all ranks.
  cuda::Gpu gpu;
  /// The ranks on it, this one included.
  int users = 1;
  /// Why the ranks cannot use NCCL, or "". The same on all ranks.
  std::string no_nccl{};
};

/// Collective. All ranks get a GPU, or none does.
GpuChoice choose_gpu(Peers& peers, const std::vector<HostView>& hosts, int64_t wanted);

/// What each of `users` ranks may plan with, once NCCL and cuBLAS have had theirs.
double share_of_gpu(const cuda::Gpu& gpu, int users);

}  // namespace tbe
