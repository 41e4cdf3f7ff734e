// Says why a job fits no plan, and which settings would make it fit.
#pragma once

#include <functional>
#include <string>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

/// `tightest` is the plan that came nearest. `fits` tries other settings on the same cluster.
std::string explain_refusal(const Config& config, const Plan& tightest,
                            const std::function<bool(const Config&)>& fits);

}  // namespace tbe
