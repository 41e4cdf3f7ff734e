// Stands in for the rest of this folder in a build without the CUDA toolkit.

#include "kernels/cuda/gpu.h"
#include "tbe/error.h"

namespace tbe::cuda {

Gpu find_gpu(int /*local_rank*/) { return {.problem = "this build was made without CUDA"}; }

std::string pci_address(int /*local_rank*/) { return ""; }

std::shared_ptr<Device> make_device(const Gpu& gpu, GraphCapacity /*capacity*/) {
  throw ConfigError(gpu.problem);
}

}  // namespace tbe::cuda
