// What a table costs the ranks, for batches of the size that the settings announce. Ids are taken
// to spread evenly over the shards.
#pragma once

#include <utility>
#include <vector>

#include "sharding/options.h"
#include "tbe/config.h"

namespace tbe {

struct TableCost {
  /// The load on every rank, for sending its own samples' ids and receiving their vectors.
  Load source;
  /// The further load on a rank that holds a shard, not counting the rows themselves.
  Load owner;
};

class Costs {
 public:
  /// The cluster must know its hosts.
  Costs(const Config& config, const Cluster& cluster);

  TableCost of_table(const TableConfig& table, Option option) const;
  /// What each rank needs whichever tables it holds, the cluster's reserved bytes included.
  Load base() const;
  /// Each rank's buffers that have room for all ids of its batch, once any table needs them. There
  /// is an option for each table.
  double shared_buffers(const std::vector<Option>& options) const;
  /// The exchanges of a step, beyond those of every plan.
  int further_exchanges(const std::vector<TablePlan>& tables) const;

 private:
  struct Flow;
  bool is_local(Option option) const;
  bool is_sparse(const TableConfig& table, Option option) const;
  Flow flow_of(const TableConfig& table, Option option) const;
  Load owner_load(const TableConfig& table, const Flow& flow) const;
  Load source_load(const TableConfig& table, const Flow& flow) const;
  void add_second_stage(const TableConfig& table, const Flow& flow, Load& owner) const;
  /// The numbers for each row that the slices of a table exchange, and in how many exchanges.
  std::pair<int, int> shared_sums(const TableConfig& table) const;

  const Config& config_;
  const Cluster& cluster_;
  bool conditions_;
  /// A 16-bit exchange needs a second buffer of half the size.
  double copies_;
  /// The shares of a rank's peers that are on its host, and elsewhere.
  LinkBytes peers_;
  /// A GPU's scratch for each id: each window of 32 uses has room for a sum of the widest rows.
  double window_bytes_;
  /// Scratch for each id, beyond that of the sort.
  double id_bytes_;
};

/// The expected number of distinct rows among `ids` ids that follow a Zipf law.
double expected_distinct(double ids, int64_t rows, double skew);

/// The weights, state and stamp of one row of a table, wherever it lies.
Load row_load(const Config& config, const TableConfig& table);

}  // namespace tbe
