// Shampoo's step, written once for all devices. It owns scratch memory, and no state.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "dense/shampoo/ops.h"
#include "kernels/buffer.h"
#include "runtime/device/context.h"

namespace tbe::shampoo {

class Stepper {
 public:
  /// Not collective, and neither is `bind`.
  Stepper(Context& context, const OptimizerConfig& config, const std::vector<MatrixShape>& shapes);

  const std::vector<Block>& blocks() const { return blocks_; }
  /// The floats of state that this rank holds.
  int64_t state_size() const { return state_size_; }

  /// Names the arrays, in device memory, that the next updates work on. They leave out the
  /// parameters that have no gradient.
  void bind(std::span<const DenseParameter> parameters, float* state);

  /// `config` is the host's copy of the optimizer's. Returns how many roots failed on all ranks.
  ///
  /// The host cannot tell whether an update was skipped without waiting for the device. So `steps`
  /// only bounds the clock's count from above, and is corrected whenever roots might be due.
  ///
  /// If it `awaits_peers`, a failed exchange throws before any weight has changed.
  int64_t update(const Optimizers& optimizer, const OptimizerConfig& config, int64_t& steps,
                 bool awaits_peers = false);

 private:
  BlockList list_of(size_t count) const;

  Context& context_;
  std::vector<Block> blocks_;
  int64_t state_size_ = 0;
  std::unique_ptr<Ops> ops_;
  /// The blocks' indices in `blocks_`, and their views. This rank's come first, largest first.
  std::vector<size_t> order_;
  std::vector<BlockView> views_;
  /// The views whose parameters have a gradient, in the same order.
  std::vector<BlockView> bound_;
  Buffer<BlockView> placed_;
  Buffer<Rule> rule_;
  /// The directions of all blocks, grouped by rank.
  Buffer<float> directions_{context_.device()};
  std::vector<Extent> own_directions_;
  std::vector<Extent> their_directions_;
  Buffer<float> scratch_{context_.device()};
  Buffer<Squares> squares_;
  BlockList own_;
  BlockList all_;
};

}  // namespace tbe::shampoo
