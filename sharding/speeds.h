// Turns loads into time.
#pragma once

#include <span>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

/// Returns the cluster with the hosts that the settings name, if they do or if it knows none.
Cluster with_hosts(const Config& config, Cluster cluster);

class Speeds {
 public:
  Speeds(const Config& config, const Cluster& cluster);

  /// The hardware settings, with the preset's figures where they give none.
  const HardwareConfig& hardware() const { return hardware_; }
  /// The seconds that a load adds to its rank's step.
  double seconds(const Load& load) const {
    return load.traffic * per_byte_ + load.offload_traffic * per_offloaded_byte_ +
           exchange_seconds(load);
  }
  /// Each part of the step lasts as long as on its slowest rank, and no parts overlap.
  StepTime predict(std::span<const Load> loads, int further_exchanges) const;

 private:
  double on_links(LinkBytes bytes) const;
  double exchange_seconds(const Load& load) const;

  HardwareConfig hardware_;
  double per_byte_;
  double per_offloaded_byte_;
  double per_reduced_byte_;
  /// The times that are the same under every plan.
  StepTime fixed_;
};

}  // namespace tbe
