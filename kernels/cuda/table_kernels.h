// Each call that is only declared here is defined beside its kernel.
#pragma once

#include "kernels/cuda/graphs.h"

namespace tbe::cuda {

class CudaKernels final : public TableKernels {
 public:
  CudaKernels(CudaDevice& device, GraphCapacity capacity)
      : device_(device), router_(device), updater_(device), graphs_(device, capacity) {}

  int64_t replays() const override { return graphs_.replays(); }
  void route(const RouteArgs& args) override {
    router_.route(device_.queue(Stream::kPrepare), args);
  }
  void pool(const LookupBatch& work, float* output, float* exchange) override;
  void update(const Optimizers& optimizers, const LookupBatch& work, const float* gradient,
              const float* exchange) override;
  void add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                   ExactSum* sums) override {
    updater_.add_squares(device_.queue(), work, gradient, exchange, sums);
  }
  void sum_rows(const LookupBatch& work, const float* gradient, const float* exchange) override {
    updater_.sum_rows(device_.queue(), work, gradient, exchange);
  }

  void pass_over(const SummedBatch& batch, RowPass pass) override;
  void add_squares(const SummedBatch& batch, ExactSum* sums) override;
  void relay(const Segments& args) override;
  void prefetch(const Prefetch& args) override;
  void flush(const Flush& args) override;
  void combine(const Assembly& assembly, const float* exchange, float* output) override;
  void spread(const Assembly& assembly, const float* gradient, float* exchange) override;
  void widen(const int32_t* from, int64_t* to, int64_t count) override;
  void convert(const Conversion& args) override;
  void reorder(const Reorder& args) override;
  void weight_gradients(const LookupBatch& work, const float* gradient, const float* exchange,
                        float* results) override;
  void check_gradient(const GradientCheckArgs& args) override;
  void decide(const SkipArgs& args) override;
  void update_dense(const DenseUpdate& args) override;
  void initialize(const Initializer& args) override;
  void settle(const Shard& shard) override;
  void copy_rows(const RowCopy& args) override;

 private:
  CudaDevice& device_;
  Router router_;
  Updater updater_;
  Graphs graphs_;
};

}  // namespace tbe::cuda
