// Turns loads into time.
#pragma once

#include <span>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

class Speeds {
 public:
  Speeds(const Config& config, const Cluster& cluster);

  /// The hardware settings, with the preset's figures where they give none.
  const HardwareConfig& hardware() const { return hardware_; }
  /// The seconds that a load adds to its rank's step.
  double seconds(const Load& load) const {
    return load.traffic * per_byte_ + load.offload_traffic * per_offloaded_byte_ +
           2 * load.served * per_sent_byte_;
  }
  /// Each part of the step lasts as long as on its slowest rank, and no parts overlap.
  StepTime predict(std::span<const Load> loads) const;

 private:
  HardwareConfig hardware_;
  double per_byte_;
  double per_offloaded_byte_;
  double per_sent_byte_;
  /// The times that are the same under every plan.
  StepTime fixed_;
};

}  // namespace tbe
