// Hyperparameters, step counters and decay clocks in backend memory: one of each per table.
#pragma once

#include <vector>

#include "kernels/buffer.h"
#include "runtime/context.h"

namespace tbe {

class Clocks {
 public:
  Clocks(Context& context, const OptimizerConfig& config, size_t count)
      : context_(context),
        type_(config.type),
        configs_(context.backend(), count),
        clocks_(context.backend(), count) {
    configure(config);
  }

  /// Holds from the next update on.
  void configure(const OptimizerConfig& config) {
    const std::vector each(configs_.size(), config);
    context_.upload(configs_.data(), each.data(), each.size() * sizeof(OptimizerConfig));
  }

  Optimizers optimizers() const {
    return {type_, configs_.data(), clocks_.data(), static_cast<int32_t>(clocks_.size())};
  }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  Context& context_;
  OptimizerType type_;
  Buffer<OptimizerConfig> configs_;
  Buffer<Clock> clocks_;
};

}  // namespace tbe
