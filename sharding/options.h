// The ways in which a table may be sharded over a cluster.
#pragma once

#include <vector>

#include "sharding/plan.h"

namespace tbe {

/// One way to shard a table: its kind, and the ranks that hold some of it.
struct Option {
  Sharding sharding = Sharding::kTable;
  int ranks = 1;

  bool operator==(const Option&) const = default;
};

/// The ranks of each host, in the order of their lowest.
std::vector<std::vector<int>> ranks_by_host(const Cluster& cluster);

/// Returns those that the table's `sharding` allows, of which there is at least one. The cluster
/// must know its hosts. Throws PlanError if no shard could number its rows.
std::vector<Option> options_for(const TableConfig& table, const Cluster& cluster);

/// Whether a stored plan is still one that the table's settings allow on this cluster.
bool is_allowed(const TablePlan& plan, const TableConfig& table, const Cluster& cluster);

}  // namespace tbe
