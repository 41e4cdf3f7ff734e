// The CUDA runtime's errors, handles and current device, in C++.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>

#include "tbe/error.h"

namespace tbe::cuda {

/// The fault of a kernel shows in whichever call comes after it.
inline void check(cudaError_t status, const char* attempt) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or CUB would take it for its own
  throw SystemError(std::string("CUDA failed to ") + attempt + ": " + cudaGetErrorString(status));
}

template <class Handle, cudaError_t (*kDestroy)(Handle)>
struct Destroy {
  void operator()(Handle handle) const { kDestroy(handle); }
};

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle, kDestroy>>;

/// Whether this thread has worked with a GPU. Asking loads no driver.
bool has_used_cuda();

/// Makes a device this thread's for a scope, and then gives the program its own back, if it had
/// one. A failure shows in the call that needed the device.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  static constexpr int kNone = -1;
  int previous_ = kNone;
};

/// A stream, for as long as work is being queued on it.
struct Queue {
  CurrentDevice current;
  cudaStream_t stream;
  /// The threads that the device runs at once.
  int resident_threads;
};

/// Launches that have been recorded with their arguments, and can be repeated in one call.
class Graph {
 public:
  Graph() = default;
  /// `launches` must neither allocate nor wait. Nothing that it queues runs yet.
  Graph(const Queue& queue, const std::function<void()>& launches);

  explicit operator bool() const { return executable_ != nullptr; }
  void launch(const Queue& queue) const {
    check(cudaGraphLaunch(executable_.get(), queue.stream), "launch a graph");
  }

 private:
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace tbe::cuda
