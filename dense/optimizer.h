// The dense model's optimizer: it owns the state, and works on parameters that lie one after
// another.
#pragma once

#include <memory>
#include <vector>

#include "dense/ops.h"
#include "dense/shampoo/stepper.h"
#include "kernels/buffer.h"
#include "runtime/checkpoint/live_arrays.h"
#include "runtime/tables/clocks.h"

namespace tbe {

class DenseOptimizer {
 public:
  /// Not collective.
  DenseOptimizer(Context& context, const OptimizerConfig& config,
                 const std::vector<MatrixShape>& shapes, Tensor parameters);

  /// Collective, with the same gradient on all ranks. If the skip flag is set, nothing changes.
  void step(const SkipFlag* skip_flag = nullptr);

  /// `config` may differ from the first in hyperparameters only.
  void configure(const OptimizerConfig& config) { clocks_.configure({config}); }
  /// The arrays that a checkpoint holds of the optimizer. The clock is saved apart.
  std::vector<LiveArray> arrays() const;
  void set_clock(const Clock& clock);

  int64_t state_bytes() const { return static_cast<int64_t>(state_.size() * sizeof(float)); }
  /// The number of Shampoo's roots that have failed on all ranks since construction.
  int64_t failed_roots() const { return failed_roots_; }

 private:
  Context& context_;
  OptimizerConfig config_;
  Tensor parameters_;
  int64_t count_;
  Clocks clocks_;
  /// This is null for the element-wise optimizers.
  std::unique_ptr<shampoo::Stepper> shampoo_;
  Buffer<float> state_{context_.device()};
  int64_t steps_at_most_ = 0;
  int64_t failed_roots_ = 0;
  Counter& failures_;
};

}  // namespace tbe
