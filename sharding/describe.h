// A plan as text, for people and for programs.
#pragma once

#include <string>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

std::string plan_text(const Config& config, const Plan& plan);

/// Such as "26 tables: 14 whole, 12 replicated".
std::string sharding_summary(const Plan& plan);

/// Returns a warning for each setting that has no effect under this plan.
std::vector<std::string> plan_warnings(const Config& config, const Plan& plan);

/// The contents of `plan.json`.
std::string plan_json(const Config& config, const Plan& plan);
/// Reads the tables' ranks from `plan.json`. The result is empty if the tables or ranks differ.
std::vector<TablePlan> parse_plan(const std::string& text, const Config& config, int ranks);

}  // namespace tbe
