// Turns the raw columns of a request into what the model gets, as the reader does for a file.
#pragma once

#include "data/features.h"
#include "data/parquet/values.h"
#include "tbe/error.h"

namespace tbe {

/// A column that a caller has given.
struct GivenColumn : LoadedColumn {
  /// It has one row, which stands for all.
  bool is_constant = false;

  int64_t rows() const { return is_list ? std::ssize(offsets) - 1 : std::ssize(is_null); }
  /// Empties it, and keeps its memory.
  void reset(ValueType new_type);
};

/// One thread uses it at a time, for one request after another. The job must outlive it.
class Request {
 public:
  explicit Request(const Job& job);

  /// The caller fills in the values of each. The names are the job's.
  std::vector<GivenColumn>& columns() { return columns_; }
  std::vector<std::string> names() const;
  /// The place of column `index` among a caller's names. Throws InputError unless there is one.
  size_t place_among(size_t index, const std::vector<std::string>& names) const;

  /// Parses the columns, and returns the number of samples. Throws InputError for a bad cell.
  int64_t read();
  /// Until `take_features`: the raw values of a column of `data.dense`.
  const std::vector<double>& numbers(size_t index) const { return inputs_.numbers[index].values; }
  /// Every id in them is a row or a key of its table.
  const Features& take_features();

 private:
  int64_t count_samples() const;

  const Job& job_;
  Inputs inputs_;
  ValueReader reader_;
  std::vector<GivenColumn> columns_;
  /// By input: its column.
  Places places_;
  std::vector<int64_t> in_order_;
  std::vector<int64_t> all_first_;
  Features features_;
};

/// The job without what only training reads, and without its paths.
Job for_serving(Job job);

}  // namespace tbe
