// Hyperparameters, step counters and decay clocks in device memory: one of each per table.
#pragma once

#include <span>
#include <vector>

#include "kernels/buffer.h"

namespace tbe {

class Clocks {
 public:
  Clocks(Device& device, const std::vector<OptimizerConfig>& configs)
      : device_(device),
        configs_(Buffer(device, configs)),
        clocks_(device, configs.size()),
        participation_(configs.size(), Participation::kByRate),
        device_participation_(device, configs.size()) {}

  /// The settings hold from the next update on.
  void configure(const std::vector<OptimizerConfig>& configs) {
    device_.upload(configs_.data(), configs.data(), configs_.size() * sizeof(OptimizerConfig));
  }

  /// This holds likewise. An empty list lets the rates decide. Only a change waits for the device.
  void set_participation(std::span<const Participation> all) {
    bool changed = false;
    for (size_t i = 0; i < participation_.size(); ++i) {
      const Participation own = all.empty() ? Participation::kByRate : all[i];
      changed = std::exchange(participation_[i], own) != own || changed;
    }
    if (!changed) return;
    device_.upload(device_participation_.data(), participation_.data(),
                   participation_.size() * sizeof(Participation));
  }

  /// These wait for the device.
  std::vector<Clock> read() const { return device_.download(clocks_.data(), clocks_.size()); }
  void write(const std::vector<Clock>& all) {
    device_.upload(clocks_.data(), all.data(), all.size() * sizeof(Clock));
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
    return {configs_.data(), clocks_.data(), static_cast<int32_t>(clocks_.size()), skip_flag,
            device_participation_.data()};
  }
  const OptimizerConfig* configs() const { return configs_.data(); }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  Device& device_;
  Buffer<OptimizerConfig> configs_;
  Buffer<Clock> clocks_;
  std::vector<Participation> participation_;
  Buffer<Participation> device_participation_;
};

}  // namespace tbe
