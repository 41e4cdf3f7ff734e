// The Backend's kernels, as calls that launch them. None reads backend memory on the host.
#pragma once

#include <cstdint>

#include "kernels/buffer.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/sort.h"

namespace tbe::cuda {

struct GradientSums;

class Router {
 public:
  explicit Router(Backend& backend) : cells_(backend), sorting_(backend), scratch_(backend) {}
  void route(const Queue& queue, const RouteArgs& args);

 private:
  void link(const Queue& queue, const RouteArgs& args);

  Buffer<uint64_t> cells_;
  Buffer<uint32_t> sorting_;
  Buffer<char> scratch_;
};

void prefetch(const Queue& queue, const Prefetch& args);
void flush(const Queue& queue, const Flush& args);
void pool(const Queue& queue, const LookupBatch& work, float* output, float* exchange);
void combine(const Queue& queue, const Assembly& assembly, const float* exchange, float* output);
void spread(const Queue& queue, const Assembly& assembly, const float* gradient, float* exchange);
void widen(const Queue& queue, const int32_t* from, int64_t* to, int64_t count);
void convert(const Queue& queue, const Conversion& args);
void reorder(const Queue& queue, const Reorder& args);
void weight_gradients(const Queue& queue, const LookupBatch& work, const float* gradient,
                      const float* exchange, float* results);
void check_gradient(const Queue& queue, const GradientCheckArgs& args);
void decide(const Queue& queue, const SkipArgs& args);

class Updater {
 public:
  explicit Updater(Backend& backend) : sorter_(backend), partial_sums_(backend) {}

  /// After this, `update` allocates nothing for work of this size.
  void reserve(const Queue& queue, const LookupBatch& work);
  void update(const Queue& queue, const Optimizers& optimizers, const LookupBatch& work,
              const float* gradient, const float* exchange);
  void add_squares(const Queue& queue, const LookupBatch& work, const float* gradient,
                   const float* exchange, ExactSum* squares);

 private:
  /// Sorts the uses, and adds up the windows of hot rows.
  GradientSums prepare_sums(const Queue& queue, const LookupBatch& work, const float* gradient,
                            const float* exchange);

  Sorter sorter_;
  Buffer<float> partial_sums_;
};

void advance_clocks(const Queue& queue, const Optimizers& optimizers);
void update_dense(const Queue& queue, const DenseUpdate& args);
void initialize(const Queue& queue, const Initializer& args);
void settle(const Queue& queue, const Shard& shard);
void copy_rows(const Queue& queue, const RowCopy& args);
void copy_strided(const Queue& queue, const StridedCopy& args);

/// Copies the blocks, with `shift` added to where the vectors of each lie.
void shift_blocks(const Queue& queue, const LookupBatch& work, int64_t shift, Block* shifted);

/// `flag` lies in mapped host memory, and is read when the stream gets there.
void fill_with_nan_if(const Queue& queue, const int* flag, float* values, int64_t count);

/// Fails if this build holds no code for the current device.
cudaError_t load_a_kernel();

}  // namespace tbe::cuda
