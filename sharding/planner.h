// Chooses how each table is sharded, and on which ranks. The result depends on the arguments alone.
#pragma once

#include <optional>

#include "sharding/plan.h"
#include "tbe/config.h"

namespace tbe {

/// Returns the best balanced of the plans tried that keeps every rank within the budget and follows
/// each table's `sharding`. Throws PlanError, with table, shortfall and remedy, if there is none.
Plan make_plan(const Config& config, const Cluster& cluster);

/// Keeps an earlier plan's ranks, if they still follow each table's `sharding` and fit.
std::optional<Plan> reuse_plan(const Config& config, const Cluster& cluster,
                               const std::vector<TablePlan>& tables);

}  // namespace tbe
