// The table kernels, as calls that launch them. None reads device memory on the host.
#pragma once

#include <cstdint>

#include "kernels/buffer.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/sort.h"

namespace tbe::cuda {

struct GradientSums;

class Router {
 public:
  explicit Router(Device& device) : cells_(device), sorting_(device), scratch_(device) {}
  void route(const Queue& queue, const RouteArgs& args);

 private:
  void link(const Queue& queue, const RouteArgs& args);

  Buffer<uint64_t> cells_;
  Buffer<uint32_t> sorting_;
  Buffer<char> scratch_;
};

class Updater {
 public:
  explicit Updater(Device& device) : sorter_(device), partial_sums_(device) {}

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

void pool(const Queue& queue, const LookupBatch& work, float* output, float* exchange);
void advance_clocks(const Queue& queue, const Optimizers& optimizers);

/// Copies the blocks, with `shift` added to where the vectors of each lie.
void shift_blocks(const Queue& queue, const LookupBatch& work, int64_t shift, Block* shifted);

/// `flag` lies in mapped host memory, and is read when the stream gets there.
void fill_with_nan_if(const Queue& queue, const int* flag, float* values, int64_t count);

/// Fails if this build holds no code for the current device.
cudaError_t load_a_kernel();

}  // namespace tbe::cuda
