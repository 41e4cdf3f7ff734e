// Reads and writes rows by their numbers in the table, or by their keys, wherever they live.
#pragma once

#include <span>
#include <vector>

#include "runtime/tables/key_store.h"

namespace tbe {

/// One part of one table's rows. Its calls are collective, take host memory, and trust their
/// arguments.
class RowAccess {
 public:
  RowAccess(Context& context, TableStore& tables, KeyStore& keys, const Config& config,
            size_t table, RowPart part);

  /// The floats in a row of the whole table.
  int64_t width() const { return plan_.columns; }
  std::vector<float> read(std::span<const int64_t> ids);
  /// Each rank gets the rows of the same ids, or else of the whole table.
  std::vector<float> read_all(std::optional<std::span<const int64_t>> ids = {});
  /// If a key table cannot hold all the keys, it throws InputError on all ranks and changes
  /// nothing.
  void write(std::span<const int64_t> ids, std::span<const float> values);
  /// Not collective. Of the keys, which the table holds, it takes this rank's own.
  void write_held(std::span<const int64_t> keys, std::span<const float> values);

  /// These two are for tables without keys.
  std::vector<float> read_range(int64_t first, int64_t count);
  /// Not collective. Of the table's rows from `first` on, it takes this rank's own. `values` has
  /// whole rows, or `only` some columns.
  void write_range(int64_t first, std::span<const float> values, std::optional<Slice> only = {});

 private:
  /// Calls `visit(i, shard, rank)` for each rank that `ids[i]` is to be read from, or written to.
  template <class Visit>
  void for_holders(std::span<const int64_t> ids, bool writes, const Visit& visit) const;
  std::vector<std::string> send_ids(std::span<const int64_t> ids, bool writes);
  /// Takes the ids that `send_ids` has brought.
  std::vector<uint32_t> own_rows(std::span<const int64_t> ids, bool writes);
  void check_capacity(std::span<const int64_t> keys) const;
  /// Appends a shard's columns of a whole row.
  void append_columns(std::string& bytes, const float* row, int shard) const;
  void copy_own_rows(bool writes, const std::vector<uint32_t>& rows, void* values);

  Context& context_;
  TableStore& tables_;
  KeyStore& keys_;
  size_t table_;
  const TableConfig& config_;
  const Shard& shard_;
  TablePlan plan_;
  /// By shard: where its columns lie in a whole row, and where those of a whole row lie in it.
  std::vector<std::vector<ColumnRun>> gathered_;
  std::vector<std::vector<ColumnRun>> dealt_;
  RowPart part_;
  bool all_rows_decay_;
  /// The floats in a row of this rank's shard.
  int64_t width_;
};

}  // namespace tbe
