// The machines that `tbe plan` plans for.
#pragma once

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

/// Returns the preset's cluster, or what `ranks` ranks would find if all ran on this host. It
/// starts no rank.
Cluster cluster_to_plan_for(const Config& config, int ranks);

}  // namespace tbe
