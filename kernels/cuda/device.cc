#include "kernels/cuda/device.h"

#include <fmt/format.h>

#include <cstring>

#include "base/text.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent(const CudaDevice& device, unsigned flags) : device_(device) {
    const Queue queue = device.queue();
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "make an event");
    event_.reset(event);
  }

  void record(Stream stream) override {
    check(cudaEventRecord(event_.get(), device_.queue(stream).stream), "record an event");
  }
  void wait_on(Stream stream) override {
    check(cudaStreamWaitEvent(device_.queue(stream).stream, event_.get(), 0), "order two streams");
  }

  bool passed() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "run its work");
    return status == cudaSuccess;
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).event_.get(),
                               event_.get()),
          "read the time of an event");
    return 1e-3 * milliseconds;
  }

 private:
  const CudaDevice& device_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace

CudaDevice::CudaDevice(int gpu, GraphCapacity capacity)
    : gpu_(gpu),
      kernels_(std::make_unique<CudaKernels>(*this, capacity)),
      key_kernels_(make_key_kernels()) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "describe the GPU");
  resident_threads_ = properties.multiProcessorCount * properties.maxThreadsPerMultiProcessor;
  architecture_ = fmt::format("sm_{}{}", properties.major, properties.minor);
  const CurrentDevice current(gpu);
  for (const Stream stream : {Stream::kCompute, Stream::kPrepare, Stream::kExchange}) {
    // The host waits for `prepare` and the peers for an exchange, so both go ahead of the step's
    // kernels. Lower is sooner.
    const int priority = stream == Stream::kCompute ? 0 : -1;
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority), "make a stream");
    streams_[static_cast<size_t>(stream)].reset(made);
  }
  ordered_ = make_event(Timed::kNo);
  waited_ = make_event(Timed::kNo);
}

void* CudaDevice::allocate(size_t bytes, Memory memory) {
  if (guard_ != nullptr) guard_->drain();
  const Queue compute = queue();
  // Under unified addressing, which CUDA 12 always has, a kernel uses the host's own pointer.
  const bool pinned = memory != Memory::kDevice;
  const unsigned flags = memory == Memory::kOffload ? cudaHostAllocMapped : cudaHostAllocDefault;
  void* pointer = nullptr;
  cudaError_t status = pinned ? cudaHostAlloc(&pointer, bytes, flags) : cudaMalloc(&pointer, bytes);
  if (status == cudaErrorMemoryAllocation && !pinned) {
    cudaGetLastError();
    release_cached_memory();
    status = cudaMalloc(&pointer, bytes);
  }
  if (status != cudaSuccess) {
    check(status, fmt::format("allocate {} of {} memory", format_bytes(static_cast<double>(bytes)),
                              pinned ? "pinned" : "GPU")
                      .c_str());
  }
  if (pinned) return std::memset(pointer, 0, bytes);
  // Either stream may be the first to use it.
  zero(pointer, bytes);
  check(cudaStreamSynchronize(compute.stream), "clear memory");
  return pointer;
}

// Both kinds of free wait for all work on the device.
void CudaDevice::release(void* pointer, size_t /*bytes*/, Memory memory) noexcept {
  quiesce();
  const CurrentDevice current(gpu_);
  memory == Memory::kDevice ? cudaFree(pointer) : cudaFreeHost(pointer);
}

bool CudaDevice::holds(const void* pointer) const {
  const CurrentDevice current(gpu_);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "locate an array");
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != gpu_) {
    throw InputError(fmt::format("an array is on GPU {}, and this rank's tables are on GPU {}",
                                 attributes.device, gpu_));
  }
  return attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
}

void CudaDevice::copy(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes > 0)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue(stream).stream), "copy");
}

void CudaDevice::zero(void* pointer, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(pointer, 0, bytes, queue().stream), "clear memory");
}

std::unique_ptr<Event> CudaDevice::make_event(Timed timed) {
  return std::make_unique<CudaEvent>(
      *this, timed == Timed::kYes ? cudaEventDefault : cudaEventDisableTiming);
}

void CudaDevice::order(Stream first, Stream then) {
  ordered_->record(first);
  ordered_->wait_on(then);
}

void CudaDevice::wait(Stream stream) {
  waited_->record(stream);
  guard_->await(*waited_);
}

// A copy of pageable memory would block the host with no deadline, so it goes through pinned
// memory.
void CudaDevice::transfer(void* to, const void* from, size_t bytes, Stream stream, bool uploads) {
  constexpr size_t kPartBytes = size_t{4} << 20;
  char* staging = staging_.reserve(std::min(bytes, kPartBytes));
  for (size_t done = 0; done < bytes; done += kPartBytes) {
    const size_t part = std::min(kPartBytes, bytes - done);
    char* target = static_cast<char*>(to) + done;
    const char* source = static_cast<const char*>(from) + done;
    if (uploads) std::memcpy(staging, source, part);
    copy(uploads ? target : staging, uploads ? staging : source, part, stream);
    wait(stream);
    if (!uploads) std::memcpy(target, staging, part);
  }
}

}  // namespace tbe::cuda
