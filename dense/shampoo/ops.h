// What Shampoo needs of a processor. Calls are queued on Stream::kCompute, and change neither
// weights nor state while the rule is frozen.
#pragma once

#include <memory>
#include <span>

#include "dense/shampoo/rule.h"
#include "kernels/device.h"

namespace tbe::shampoo {

struct BlockList {
  /// In device memory. `views` is the host's copy of `placed`, and is not empty.
  Rule* rule = nullptr;
  const BlockView* placed = nullptr;
  std::span<const BlockView> views;
  /// Of any of the blocks.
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
  /// Leaves the step, but for its rate, in `direction`.
  virtual void finish(const BlockList& own, bool preconditioned) = 0;
  virtual void descend(const BlockList& all) = 0;
};

std::unique_ptr<Ops> make_cpu_ops(Device& device);
std::unique_ptr<Ops> make_cuda_ops(Device& device);

}  // namespace tbe::shampoo
