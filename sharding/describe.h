// A plan as text, for people and for programs.
#pragma once

#include <string>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

std::string plan_text(const Config& config, const Plan& plan);

/// Of the settings that this plan leaves without effect.
std::vector<std::string> plan_warnings(const Config& config, const Plan& plan);

/// The contents of `plan.json`.
std::string plan_json(const Config& config, const Plan& plan);
/// The placement in such a text, or nothing unless it is for these tables and so many ranks.
std::vector<TablePlan> parse_plan(const std::string& text, const Config& config, int ranks);

}  // namespace tbe
