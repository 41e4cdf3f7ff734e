// Reads and writes rows by their numbers in the table, wherever they live.
#pragma once

#include <span>
#include <vector>

#include "runtime/tables/table_store.h"

namespace tbe {

/// One part of one table's rows. Its calls are collective, take host memory, and trust their
/// arguments.
class RowAccess {
 public:
  RowAccess(Context& context, TableStore& tables, const Config& config, size_t table, RowPart part)
      : context_(context),
        tables_(tables),
        shard_(tables.shard(table)),
        plan_(tables.plan(table)),
        part_(part),
        all_rows_decay_(config.optimizer.decay_untouched),
        width_(width_of(shard_, part)) {}

  std::vector<float> read(std::span<const int64_t> ids);
  std::vector<float> read_range(int64_t first, int64_t count);
  std::vector<float> read_all();
  void write(std::span<const int64_t> ids, std::span<const float> values);
  /// Not collective. Of the table's rows from `first` on, it takes this rank's own.
  void write_range(int64_t first, std::span<const float> values);

 private:
  int owner_of(int64_t id) const { return plan_.owner_of(plan_.row_map().locate(id).shard); }
  std::vector<std::string> send_ids(std::span<const int64_t> ids);
  void copy_own_rows(bool writes, const std::vector<uint32_t>& rows, void* values);

  Context& context_;
  TableStore& tables_;
  const Shard& shard_;
  const TablePlan& plan_;
  RowPart part_;
  bool all_rows_decay_;
  int64_t width_;
};

}  // namespace tbe
