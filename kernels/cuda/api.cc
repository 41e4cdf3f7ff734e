#include "kernels/cuda/api.h"

#include <cuda.h>
#include <dlfcn.h>

#include "kernels/cuda/library.h"

namespace tbe::cuda {
namespace {

// The runtime calls device 0 current on a thread that has never chosen. Going back to that would
// open it, and cost GPU 0 a context's memory for every rank of the host.
bool thread_has_a_device() {
  static const auto get_context =
      reinterpret_cast<decltype(&cuCtxGetCurrent)>(find_function(kDriver, "cuCtxGetCurrent"));
  CUcontext context = nullptr;
  return get_context(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

bool has_used_cuda() {
  return dlopen(kDriver, RTLD_LAZY | RTLD_NOLOAD) != nullptr && thread_has_a_device();
}

CurrentDevice::CurrentDevice(int device) {
  int current = kNone;
  if (thread_has_a_device()) cudaGetDevice(&current);
  if (current != device && cudaSetDevice(device) == cudaSuccess) previous_ = current;
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != kNone) cudaSetDevice(previous_);
}

}  // namespace tbe::cuda
