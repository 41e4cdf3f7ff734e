#include "kernels/cuda/backend.h"

#include <fmt/format.h>

#include <cstring>

#include "base/text.h"

namespace tbe::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent(const CudaBackend& backend, unsigned flags) : backend_(backend) {
    const Queue queue = backend.queue();
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "make an event");
    event_.reset(event);
  }

  void record(Stream stream) override {
    check(cudaEventRecord(event_.get(), backend_.queue(stream).stream), "record an event");
  }
  void wait_on(Stream stream) override {
    check(cudaStreamWaitEvent(backend_.queue(stream).stream, event_.get(), 0), "order two streams");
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
  const CudaBackend& backend_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace

CudaBackend::CudaBackend(int device, GraphCapacity capacity)
    : device_(device), router_(*this), updater_(*this), graphs_(*this, capacity) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  resident_threads_ = properties.multiProcessorCount * properties.maxThreadsPerMultiProcessor;
  architecture_ = fmt::format("sm_{}{}", properties.major, properties.minor);
  const CurrentDevice current(device);
  for (const Stream stream : {Stream::kCompute, Stream::kPrepare, Stream::kExchange}) {
    // The host waits for `prepare` and the peers for an exchange, so both go ahead of the step's
    // kernels. Lower is sooner.
    const int priority = stream == Stream::kCompute ? 0 : -1;
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority), "make a stream");
    streams_[static_cast<size_t>(stream)].reset(made);
  }
}

void* CudaBackend::allocate(size_t bytes, Memory memory) {
  if (drain_) drain_();
  const Queue compute = queue();
  // Under unified addressing, which CUDA 12 always has, a kernel uses the host's own pointer.
  const bool pinned = memory != Memory::kBackend;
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
void CudaBackend::release(void* pointer, size_t /*bytes*/, Memory memory) noexcept {
  try {
    if (drain_) drain_();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The drain has aborted what it waited for, and the next collective call says why.
  }
  const CurrentDevice current(device_);
  memory == Memory::kBackend ? cudaFree(pointer) : cudaFreeHost(pointer);
}

bool CudaBackend::holds(const void* pointer) const {
  const CurrentDevice current(device_);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "locate an array");
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device_) {
    throw InputError(fmt::format("an array is on GPU {}, and this rank's tables are on GPU {}",
                                 attributes.device, device_));
  }
  return attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
}

void CudaBackend::copy(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes > 0)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue(stream).stream), "copy");
}

void CudaBackend::zero(void* pointer, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(pointer, 0, bytes, queue().stream), "clear memory");
}

std::unique_ptr<Event> CudaBackend::make_event() {
  return std::make_unique<CudaEvent>(*this, cudaEventDisableTiming);
}

std::unique_ptr<Event> CudaBackend::make_timed_event() {
  return std::make_unique<CudaEvent>(*this, cudaEventDefault);
}

void CudaBackend::route(const RouteArgs& args) { router_.route(queue(Stream::kPrepare), args); }

void CudaBackend::prefetch(const Prefetch& args) { cuda::prefetch(queue(Stream::kPrepare), args); }
void CudaBackend::flush(const Flush& args) { cuda::flush(queue(), args); }

void CudaBackend::pool(const LookupBatch& work, float* output, float* exchange) {
  graphs_.fit(work, output) ? graphs_.pool(queue(), work, output)
                            : cuda::pool(queue(), work, output, exchange);
}

void CudaBackend::combine(const Assembly& assembly, const float* exchange, float* output) {
  cuda::combine(queue(), assembly, exchange, output);
}

void CudaBackend::spread(const Assembly& assembly, const float* gradient, float* exchange) {
  cuda::spread(queue(), assembly, gradient, exchange);
}

void CudaBackend::widen(const int32_t* from, int64_t* to, int64_t count) {
  cuda::widen(queue(Stream::kPrepare), from, to, count);
}

void CudaBackend::weight_gradients(const LookupBatch& work, const float* gradient,
                                   const float* exchange, float* results) {
  cuda::weight_gradients(queue(), work, gradient, exchange, results);
}

void CudaBackend::convert(const Conversion& args) { cuda::convert(queue(), args); }
void CudaBackend::reorder(const Reorder& args) { cuda::reorder(queue(), args); }
void CudaBackend::check_gradient(const GradientCheckArgs& args) {
  cuda::check_gradient(queue(), args);
}
void CudaBackend::decide(const SkipArgs& args) { cuda::decide(queue(), args); }

void CudaBackend::update(const Optimizers& optimizers, const LookupBatch& work,
                         const float* gradient, const float* exchange) {
  graphs_.fit(work, gradient) ? graphs_.update(queue(), optimizers, work, gradient)
                              : updater_.update(queue(), optimizers, work, gradient, exchange);
}

void CudaBackend::add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                              ExactSum* sums) {
  updater_.add_squares(queue(), work, gradient, exchange, sums);
}

void CudaBackend::update_dense(const DenseUpdate& args) { cuda::update_dense(queue(), args); }
void CudaBackend::initialize(const Initializer& args) { cuda::initialize(queue(), args); }
void CudaBackend::settle(const Shard& shard) { cuda::settle(queue(), shard); }
void CudaBackend::copy_rows(const RowCopy& args) { cuda::copy_rows(queue(), args); }
void CudaBackend::copy_strided(const StridedCopy& args) { cuda::copy_strided(queue(), args); }

}  // namespace tbe::cuda
