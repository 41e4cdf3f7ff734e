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

  /// These wait for the backend.
  std::vector<Clock> read() const { return context_.download(clocks_.data(), clocks_.size()); }
  void write(const std::vector<Clock>& all) {
    context_.upload(clocks_.data(), all.data(), all.size() * sizeof(Clock));
  }
  void set_step(int64_t step) {
    std::vector<Clock> all = read();
    for (Clock& clock : all) {
      clock.step = step;
      clock.inherited = 0;
    }
    write(all);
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
