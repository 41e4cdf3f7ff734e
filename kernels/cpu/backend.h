// The CPU backend. Its memory is the host's, and every call has finished when it returns.
#pragma once

#include <list>

#include "kernels/backend.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/forward.h"
#include "kernels/cpu/offload_file.h"
#include "kernels/cpu/route.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

class CpuBackend final : public Backend {
 public:
  CpuBackend(Simd simd, int threads, std::string offload_folder = "");

  std::string name() const override { return "cpu"; }
  std::string simd() const override;
  int threads() const override { return pool_.threads(); }
  void set_caller_stream(void* stream) override;

  void* allocate(size_t bytes, Memory memory) override;
  void release(void* pointer, size_t bytes, Memory memory) noexcept override;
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

  /// For the dense model, which shares the threads and the instruction set.
  ThreadPool& thread_pool() { return pool_; }
  Simd target() const { return kernels_.simd; }

 private:
  std::string offload_folder_;
  std::list<OffloadFile> files_;
  SimdKernels kernels_;
  ThreadPool pool_;
  Router router_;
  Forward forward_;
  Backward backward_;
};

}  // namespace tbe::cpu
