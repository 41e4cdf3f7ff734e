// The table kernels, as calls that launch them. None reads device memory on the host.
#pragma once

#include <cstdint>

#include "kernels/buffer.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/sort.h"

namespace tbe::cuda {

struct GradientSums;

/// What the kernels of one batch find for its verdict, in the type that atomicAdd takes. Both are
/// zero between batches.
struct Findings {
  Total bad_offsets;
  Total bad_ids;
};

/// An id on its way through the sort.
struct RoutedId {
  /// The shard's own row number, or the low half of a key's hash.
  uint32_t row;
  /// The row of the feature's output that it goes into.
  uint32_t bag;
  int32_t shard;
  /// That of its lane, or of the first slice's lane. A dropped id has one past the last.
  int32_t slot;
};

struct LoneId {
  int64_t id;
  /// That of its feature's first row.
  int32_t first_entry;
  bool empty;
};

class Router {
 public:
  explicit Router(Device& device)
      : findings_(device, 1),
        routed_(device),
        lone_ids_(device),
        sums_(device),
        sorting_(device),
        scratch_(device) {}
  void route(const Queue& queue, const RouteArgs& args);

 private:
  void link(const Queue& queue, const RouteArgs& args);
  void split(const Queue& queue, const RouteArgs& args);

  Buffer<Findings> findings_;
  Buffer<RoutedId> routed_;
  Buffer<LoneId> lone_ids_;
  Buffer<uint64_t> sums_;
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
  void sum_rows(const Queue& queue, const LookupBatch& work, const float* gradient,
                const float* exchange);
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
void fill_slots(const Queue& queue, const LookupBatch& work, const GradientSums& sums);
void advance_clocks(const Queue& queue, const Optimizers& optimizers);

/// Copies the blocks, with `shift` added to where the vectors of each lie.
void shift_blocks(const Queue& queue, const LookupBatch& work, int64_t shift, Block* shifted);

/// `flag` lies in mapped host memory, and is read when the stream gets there.
void fill_with_nan_if(const Queue& queue, const int* flag, float* values, int64_t count);

/// Fails if this build holds no code for the current device.
cudaError_t load_a_kernel();

}  // namespace tbe::cuda
