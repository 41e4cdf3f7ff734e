// The CUDA backend: one GPU, and three streams that wait for no other.
#pragma once

#include <array>

#include "kernels/cuda/graphs.h"
#include "kernels/cuda/kernels.h"

namespace tbe::cuda {

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, GraphCapacity capacity);

  std::string name() const override { return "cuda"; }
  std::string simd() const override { return architecture_; }
  int threads() const override { return 1; }
  int gpu() const override { return device_; }
  void set_caller_stream(void* stream) override { caller_ = static_cast<cudaStream_t>(stream); }
  int64_t replays() const override { return graphs_.replays(); }

  void* allocate(size_t bytes, Memory memory) override;
  void release(void* pointer, size_t bytes, Memory memory) noexcept override;
  void set_drain(std::function<void()> drain) override { drain_ = std::move(drain); }
  bool holds(const void* pointer) const override;
  void copy(void* to, const void* from, size_t bytes, Stream stream) override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Event> make_timed_event() override;

  void route(const RouteArgs& args) override;
  void prefetch(const Prefetch& args) override;
  void flush(const Flush& args) override;
  void pool(const LookupBatch& work, float* output, float* exchange) override;
  void combine(const Assembly& assembly, const float* exchange, float* output) override;
  void spread(const Assembly& assembly, const float* gradient, float* exchange) override;
  void widen(const int32_t* from, int64_t* to, int64_t count) override;
  void convert(const Conversion& args) override;
  void reorder(const Reorder& args) override;
  void weight_gradients(const LookupBatch& work, const float* gradient, const float* exchange,
                        float* results) override;
  void check_gradient(const GradientCheckArgs& args) override;
  void decide(const SkipArgs& args) override;
  void update(const Optimizers& optimizers, const LookupBatch& work, const float* gradient,
              const float* exchange) override;
  void add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                   ExactSum* sums) override;
  void update_dense(const DenseUpdate& args) override;
  void zero(void* pointer, size_t bytes) override;
  void initialize(const Initializer& args) override;
  void settle(const Shard& shard) override;
  void copy_rows(const RowCopy& args) override;
  void copy_strided(const StridedCopy& args) override;

  /// For NCCL and the dense model, which share the streams.
  Queue queue(Stream stream = Stream::kCompute) const {
    return {CurrentDevice(device_),
            stream == Stream::kCaller ? caller_ : streams_[static_cast<size_t>(stream)].get(),
            resident_threads_};
  }

 private:
  int device_;
  int resident_threads_ = 0;
  std::string architecture_;
  /// By Stream, but for the caller's.
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, 4> streams_;
  /// CUDA takes null for its legacy default stream.
  cudaStream_t caller_ = nullptr;
  std::function<void()> drain_;
  Router router_;
  Updater updater_;
  Graphs graphs_;
};

}  // namespace tbe::cuda
