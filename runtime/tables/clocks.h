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
        configs_(device, configs),
        participation_(device, std::vector(configs.size(), Participation::kByRate)),
        clocks_(device, configs.size()) {}

  /// The settings hold from the next update on.
  void configure(const std::vector<OptimizerConfig>& configs) {
    configs_.values = configs;
    configs_.placed = nullptr;
  }

  /// This holds likewise. An empty list lets the rates decide.
  void set_participation(std::span<const Participation> all) {
    for (size_t i = 0; i < participation_.values.size(); ++i) {
      const Participation own = all.empty() ? Participation::kByRate : all[i];
      if (std::exchange(participation_.values[i], own) != own) participation_.placed = nullptr;
    }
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
            participation_.on_device()};
  }
  const OptimizerConfig* configs() { return configs_.on_device(); }
  const Clock* clock(size_t index) const { return clocks_.data() + index; }

 private:
  template <class T>
  struct Setting {
    Setting(Device& device, std::vector<T> first)
        : values(std::move(first)), upload(device), placed(upload.send(values)) {}
    const T* on_device() { return placed = placed != nullptr ? placed : upload.send(values); }

    std::vector<T> values;
    Upload<T> upload;
    /// It is null while the device's copy is out of date.
    const T* placed;
  };

  Device& device_;
  Setting<OptimizerConfig> configs_;
  Setting<Participation> participation_;
  Buffer<Clock> clocks_;
};

}  // namespace tbe
