// Reads the typed values of a Parquet file as the job's label, numbers and ids. Each gives what its
// text would give in a CSV file.
#pragma once

#include "data/parquet/file.h"
#include "data/text/cells.h"

namespace tbe {

/// A value that is malformed throws BadCell. Rows count from the first that is loaded.
class ValueReader {
 public:
  explicit ValueReader(const CellRules& rules);

  double label(const LoadedColumn& column, int64_t row) const;
  void add_numbers(const LoadedColumn& column, std::span<const int64_t> rows,
                   NumberInput& input) const;
  void add_bags(const LoadedColumn& column, std::span<const int64_t> rows, IdInput& input);

 private:
  void add_id(const LoadedColumn& column, int64_t value, IdInput& input);

  CellRules rules_;
  CellReader strings_;
  /// It reads the text that we make of numbers, in which `data.decimal` has no say.
  CellReader digits_;
};

/// The value as a number, or NaN if it is null. It must not be held as text.
double number_of(const LoadedColumn& column, int64_t value);

}  // namespace tbe
