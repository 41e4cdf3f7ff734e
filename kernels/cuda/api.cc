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

// Only this thread must keep from allocating meanwhile, so the program's others may go on.
Graph::Graph(const Queue& queue, const std::function<void()>& launches) {
  check(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  std::exception_ptr failure;
  try {
    launches();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(queue.stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(status, "capture a graph");
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph");
  executable_.reset(executable);
}

}  // namespace tbe::cuda
