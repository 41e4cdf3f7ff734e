// One GPU as a device, with three streams that wait for no other.
#pragma once

#include <array>

#include "kernels/buffer.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/gpu.h"
#include "kernels/key_kernels.h"

namespace tbe::cuda {

/// It needs a guard before its first `wait`, `upload` or `download`.
class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, GraphCapacity capacity);

  std::string simd() const override { return architecture_; }
  int gpu() const override { return gpu_; }
  TableKernels& kernels() override { return *kernels_; }
  KeyKernels& key_kernels() override { return *key_kernels_; }
  void* allocate(size_t bytes, Memory memory) override;
  void release(void* pointer, size_t bytes, Memory memory) noexcept override;
  std::unique_ptr<Region> make_region(Memory memory) override;
  bool holds(const void* pointer) const override;
  void copy(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_strided(const StridedCopy& args) override;
  void zero(void* pointer, size_t bytes) override;
  std::unique_ptr<Event> make_event(Timed timed) override;
  void set_caller_stream(void* stream) override { caller_ = static_cast<cudaStream_t>(stream); }
  void order(Stream first, Stream then) override;
  void wait(Stream stream) override;
  void set_guard(WaitGuard* guard) override { guard_ = guard; }

  void quiesce() noexcept {
    if (guard_ != nullptr) guard_->quiesce();
  }

  /// The kernels, NCCL and the dense model share the streams.
  Queue queue(Stream stream = Stream::kCompute) const {
    return {CurrentDevice(gpu_),
            stream == Stream::kCaller ? caller_ : streams_[static_cast<size_t>(stream)].get(),
            resident_threads_};
  }

 private:
  std::unique_ptr<KeyKernels> make_key_kernels();
  void transfer(void* to, const void* from, size_t bytes, Stream stream, bool uploads) override;

  int gpu_;
  int resident_threads_ = 0;
  std::string architecture_;
  /// They are indexed by Stream. The caller's place stays empty.
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, 4> streams_;
  /// CUDA takes null for its legacy default stream.
  cudaStream_t caller_ = nullptr;
  WaitGuard* guard_ = nullptr;
  std::unique_ptr<Event> ordered_;
  std::unique_ptr<Event> waited_;
  Buffer<char> staging_{*this, 0, Memory::kStaging};
  std::unique_ptr<TableKernels> kernels_;
  std::unique_ptr<KeyKernels> key_kernels_;
};

}  // namespace tbe::cuda
