// Shampoo's operations on a Device. Calls are queued on Stream::kCompute, and change neither
// weights nor state while the rule is frozen.
#pragma once

#include <memory>
#include <span>

#include "dense/shampoo/rule.h"
#include "kernels/device.h"

namespace tbe::shampoo {

struct BlockList {
  /// `rule` and `placed` are in device memory. `views` is the host's copy of `placed`, and is never
  /// empty when an operation gets it.
  Rule* rule = nullptr;
  const BlockView* placed = nullptr;
  std::span<const BlockView> views;
  /// The longest side and the most elements of any block.
  int64_t most_dim = 0;
  int64_t most_elements = 0;
};

class Ops {
 public:
  Ops() = default;
  Ops(const Ops&) = delete;
  Ops& operator=(const Ops&) = delete;
  virtual ~Ops() = default;

  virtual void begin(const Optimizers& optimizer, Rule* rule) = 0;
  /// Takes the gradient into the averages and the factors, and finds the grafted direction.
  virtual void observe(const BlockList& own) = 0;
  virtual void precondition(const BlockList& own) = 0;
  /// Writes the update to `direction`, not yet scaled by the learning rate.
  virtual void finish(const BlockList& own, bool preconditioned) = 0;
  virtual void descend(const BlockList& all) = 0;
};

std::unique_ptr<Ops> make_cpu_ops(Device& device);
std::unique_ptr<Ops> make_cuda_ops(Device& device);

}  // namespace tbe::shampoo
