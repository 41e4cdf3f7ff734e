// Hyperparameters, step counters and decay clocks in backend memory: one of each per table.
#pragma once

#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/device/context.h"

namespace tbe {

class Clocks {
 public:
  /// All of one type.
  Clocks(Context& context, const std::vector<OptimizerConfig>& configs)
      : context_(context),
        type_(configs.front().type),
        configs_(context.upload(configs)),
        clocks_(context.backend(), configs.size()),
        participation_(configs.size(), Participation::kByRate),
        backend_participation_(context.backend(), configs.size()) {}

  /// Holds from the next update on.
  void configure(const std::vector<OptimizerConfig>& configs) {
    context_.upload(configs_.data(), configs.data(), configs_.size() * sizeof(OptimizerConfig));
  }

  /// Likewise. An empty list lets the rates decide. Only a change waits for the backend.
  void set_participation(std::span<const Participation> all) {
    bool changed = false;
    for (size_t i = 0; i < participation_.size(); ++i) {
      const Participation own = all.empty() ? Participation::kByRate : all[i];
      changed = std::exchange(participation_[i], own) != own || changed;
    }
    if (!changed) return;
    context_.upload(backend_participation_.data(), participation_.data(),
                    participation_.size() * sizeof(Participation));
  }

  /// These wait for the backend.
  std::vector<Clock> read() const { return context_.download(clocks_.data(), clocks_.size()); }
  void write(const std::vector<Clock>& all) {
    context_.upload(clocks_.data(), all.data(), all.size() * sizeof(Clock));
  }
  void set_steps(std::span<const int64_t> steps) {
    std::vector<Clock> all = read();
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].step = steps[i];
      all[i].inherited = 0;
    }
    write(all);
  }

  Optimizers optimizers(const SkipFlag* skip_flag) const {
    return {type_,          configs_.data(),
            clocks_.data(), static_cast<int32_t>(clocks_.size()),
            skip_flag,      backend_participation_.data()};
  }
  const OptimizerConfig* configs() const { return configs_.data(); }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  Context& context_;
  OptimizerType type_;
  Buffer<OptimizerConfig> configs_;
  Buffer<Clock> clocks_;
  std::vector<Participation> participation_;
  Buffer<Participation> backend_participation_;
};

}  // namespace tbe
