// Hyperparameters, step counters and decay clocks in backend memory: one of each per table.
#pragma once

#include <vector>

#include "kernels/buffer.h"
#include "runtime/context.h"

namespace tbe {

class Clocks {
 public:
  /// All of one type.
  Clocks(Context& context, const std::vector<OptimizerConfig>& configs)
      : context_(context),
        type_(configs.front().type),
        configs_(context.upload(configs)),
        clocks_(context.backend(), configs.size()) {}

  /// Holds from the next update on.
  void configure(const std::vector<OptimizerConfig>& configs) {
    context_.upload(configs_.data(), configs.data(), configs_.size() * sizeof(OptimizerConfig));
  }

  void set_step(int64_t step) {
    std::vector<Clock> all = context_.download(clocks_.data(), clocks_.size());
    for (Clock& clock : all) clock.step = step;
    context_.upload(clocks_.data(), all.data(), all.size() * sizeof(Clock));
  }

  Optimizers optimizers(const Gate* gate) const {
    return {type_, configs_.data(), clocks_.data(), static_cast<int32_t>(clocks_.size()), gate};
  }
  const OptimizerConfig* configs() const { return configs_.data(); }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  Context& context_;
  OptimizerType type_;
  Buffer<OptimizerConfig> configs_;
  Buffer<Clock> clocks_;
};

}  // namespace tbe
