// Turns loads into time.
#pragma once

#include <span>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

class Speeds {
 public:
  Speeds(const Config& config, const Cluster& cluster);

  /// With the preset's figures where the settings have none.
  const HardwareConfig& hardware() const { return hardware_; }
  /// What a load adds to its rank's step.
  double seconds(const Load& load) const {
    return load.traffic * per_byte_ + load.offload_traffic * per_offloaded_byte_ +
           2 * load.served * per_sent_byte_;
  }
  /// Each part lasts as long as on the rank that takes longest for it, and none hides another.
  StepTime predict(std::span<const Load> loads) const;

 private:
  HardwareConfig hardware_;
  double per_byte_;
  double per_offloaded_byte_;
  double per_sent_byte_;
  /// What no placement changes.
  StepTime fixed_;
};

}  // namespace tbe
