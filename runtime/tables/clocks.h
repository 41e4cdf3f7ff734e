// Hyperparameters, step counters and decay clocks in device memory: one of each per table.
#pragma once

#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/device/upload.h"

namespace tbe {

class Clocks {
 public:
  Clocks(Device& device, const std::vector<OptimizerConfig>& configs)
      : device_(device),
        configs_(configs),
        participation_(configs.size(), Participation::kByRate),
        clocks_(device, configs.size()) {
    optimizers(nullptr);  // so that no step has to allocate
  }

  /// The settings hold from the next update on.
  void configure(const std::vector<OptimizerConfig>& configs) { configs_ = configs; }

  /// This holds likewise. An empty list lets the rates decide.
  void set_participation(std::span<const Participation> all) {
    for (size_t i = 0; i < participation_.size(); ++i)
      participation_[i] = all.empty() ? Participation::kByRate : all[i];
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

  /// These two queue the copy of what has changed. The addresses stay the same.
  Optimizers optimizers(const SkipFlag* skip_flag) {
    return {configs(), clocks_.data(), static_cast<int32_t>(clocks_.size()), skip_flag,
            device_participation_.send(participation_)};
  }
  const OptimizerConfig* configs() { return device_configs_.send(configs_); }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  Device& device_;
  std::vector<OptimizerConfig> configs_;
  std::vector<Participation> participation_;
  Upload<OptimizerConfig> device_configs_{device_};
  Upload<Participation> device_participation_{device_};
  Buffer<Clock> clocks_;
};

}  // namespace tbe
