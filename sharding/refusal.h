// Says why a job fits no plan, and which settings would make it fit.
#pragma once

#include <functional>
#include <string>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

enum class Tiers { kMain, kOffload, kBoth };
/// Whether other settings would fit these tiers of the same cluster.
using Fits = std::function<bool(const Config&, Tiers)>;

/// `tightest` is the plan that came nearest.
std::string explain_refusal(const Config& config, const Plan& tightest, const Fits& fits);

}  // namespace tbe
