// The rows of a Parquet file, with the columns that the names of its folders add.
#pragma once

#include "data/parquet/module.h"

namespace tbe {

/// Loads it at the first call. If that fails, it throws InputError about the file of this name.
const ParquetModule& parquet_module(const std::string& for_file);

/// One column in the rows that are loaded.
struct LoadedColumn : ParquetColumn, ParquetValues {
  /// A folder's name gives one value for all rows.
  bool is_partition = false;

  /// Where a row's values begin and end. Only a list has other than one.
  int64_t begin_of(int64_t row) const { return is_list ? offsets[row] : is_partition ? 0 : row; }
  int64_t end_of(int64_t row) const { return is_list ? offsets[row + 1] : begin_of(row) + 1; }
  /// A value, and a row's cell, as a CSV file would have them. Null is empty.
  std::string text_of_value(int64_t value) const;
  std::string text_of_row(int64_t row) const;
};

/// Whatever is wrong with the file throws InputError.
class ParquetRows {
 public:
  explicit ParquetRows(const std::string& path);

  const std::string& name() const { return name_; }
  const std::vector<LoadedColumn>& columns() const { return columns_; }
  std::vector<std::string> names() const;
  /// The first row of each row group, and then the number of rows.
  const std::vector<int64_t>& row_groups() const { return row_groups_; }
  uint64_t footer_hash() const;
  bool holds_scores() const { return reader_->holds_scores(); }

  /// Only the columns at these places are read from now on.
  void select(std::vector<size_t> places);
  /// Loads the rows round this one, unless they are loaded. Going on within a row group is quick.
  void load(int64_t row);
  int64_t first_loaded() const { return first_; }
  int64_t end_of_loaded() const { return end_; }

 private:
  void add_partitions(const std::string& path);
  void for_selected(const std::function<void(size_t)>& read);

  std::string name_;
  std::unique_ptr<ParquetReader> reader_;
  std::vector<LoadedColumn> columns_;
  std::vector<int64_t> row_groups_ = {0};
  std::vector<size_t> selected_;
  int64_t first_ = 0;
  int64_t end_ = 0;
  /// The end of the row group that is being read.
  int64_t group_end_ = 0;
};

}  // namespace tbe
