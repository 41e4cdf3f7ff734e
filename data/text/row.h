// Reads the cells of a record as the job's label, numbers and ids.
#pragma once

#include "data/text/columns.h"

namespace tbe {

/// Whatever is malformed throws BadRow, with its file, line and column.
class RecordReader {
 public:
  /// `columns` must outlive it.
  explicit RecordReader(const Columns& columns) : columns_(columns), reader_(columns.rules) {}

  /// Splits the present record, and checks that it has a cell for each column.
  const std::vector<std::string_view>& cells(Records& records) const;
  /// Adds the present record to all of `inputs` but the origins.
  void add_to(Inputs& inputs, Records& records);

 private:
  void refuse_swallowed_rows(Records& records) const;
  [[noreturn]] void fail(const Records& records, size_t column, const std::string& problem) const;

  const Columns& columns_;
  CellReader reader_;
};

}  // namespace tbe
