// The machines that `tbe plan` plans for.
#pragma once

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

/// The preset's, or what `ranks` ranks would find if all ran on this host. It starts none of them.
Cluster cluster_to_plan_for(const Config& config, int ranks);

}  // namespace tbe
