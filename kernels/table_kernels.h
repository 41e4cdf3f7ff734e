// What the engine computes on a device. Each call takes a whole batch, and never a single row.
#pragma once

#include "kernels/cache.h"
#include "kernels/device.h"
#include "kernels/exact_sum.h"
#include "kernels/route_args.h"
#include "kernels/summed_rows.h"

namespace tbe {

/// Calls only queue work, on Stream::kCompute unless they name another. Any size may be zero.
class TableKernels {
 public:
  virtual ~TableKernels() = default;

  /// How many calls of `pool` and `update` have replayed a CUDA graph.
  virtual int64_t replays() const { return 0; }

  /// On Stream::kPrepare: checks a batch and splits it into lanes. It reads nothing out of bounds,
  /// whatever the batch holds. If the verdict fails the batch, only the verdict is defined.
  virtual void route(const RouteArgs& args) = 0;

  /// On Stream::kPrepare: brings the rows that the work names into their shards' caches. No other
  /// kernel may use a row meanwhile.
  virtual void prefetch(const Prefetch& args) = 0;
  virtual void flush(const Flush& args) = 0;

  /// Sums each piece's rows, with their weights and their pending decay.
  virtual void pool(const LookupBatch& work, float* output, float* exchange) = 0;
  /// For features that are not direct: adds up each bag's pieces, in the order of their first ids.
  virtual void combine(const Assembly& assembly, const float* exchange, float* output) = 0;
  /// The transpose of `combine`: gives each piece its bag's gradient.
  virtual void spread(const Assembly& assembly, const float* gradient, float* exchange) = 0;

  virtual void relay(const Segments& args) = 0;

  /// It runs on Stream::kPrepare.
  virtual void widen(const int32_t* from, int64_t* to, int64_t count) = 0;

  virtual void convert(const Conversion& args) = 0;
  virtual void reorder(const Reorder& args) = 0;
  /// For each id: its piece's gradient times its row, as `pool` would scale that but for its
  /// weight.
  virtual void weight_gradients(const LookupBatch& work, const float* gradient,
                                const float* exchange, float* results) = 0;

  virtual void check_gradient(const GradientCheckArgs& args) = 0;
  virtual void decide(const SkipArgs& args) = 0;

  /// Advances the clocks. Then sums each distinct row's gradients, in an order that only the blocks
  /// decide, and updates it or, if the work says so, leaves the sum in its slot.
  virtual void update(const Optimizers& optimizers, const LookupBatch& work, const float* gradient,
                      const float* exchange) = 0;
  /// Sums the rows' gradients likewise, and adds their squares to the sums, which are by shard.
  virtual void add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                           ExactSum* sums) = 0;
  /// The first stage alone, for work whose shards all have slots.
  virtual void sum_rows(const LookupBatch& work, const float* gradient, const float* exchange) = 0;
  /// A pass of the second stage, once `update` has advanced the clocks.
  virtual void pass_over(const SummedBatch& batch, RowPass pass) = 0;
  virtual void add_squares(const SummedBatch& batch, ExactSum* sums) = 0;
  /// It advances the optimizer's clock first, as `update` does.
  virtual void update_dense(const DenseUpdate& args) = 0;

  virtual void initialize(const Initializer& args) = 0;
  virtual void settle(const Shard& shard) = 0;
  virtual void copy_rows(const RowCopy& args) = 0;
};

}  // namespace tbe
