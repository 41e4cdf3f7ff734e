// Reads the cells of a record as the job's label, numbers and ids.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/samples.h"
#include "data/text/bags.h"
#include "data/text/columns.h"

namespace tbe {

/// Whatever is malformed throws BadRow, with its file, line and column.
class TextRow {
 public:
  TextRow(Records& records, const Columns& columns);

  std::string_view text(size_t column) const { return cells_[column]; }
  /// These two return NaN for a missing value. A label may be missing only if none is needed.
  float label() const;
  double number(size_t column) const;

  /// Calls `take` with the text of each id in a bag.
  template <class Take>
  void for_ids(size_t column, const Input& input, const Take& take) const {
    int64_t count = 0;
    // Most rows have no bar, and so none of their cells is searched for one.
    const bool splits = has_bars_ || !input.splits_at_bars;
    bags_.for_ids(cells_[column], splits ? input.table->separator : std::string_view(),
                  [&](const NormalId& id) {
                    if (id.problem != IdProblem::kNone) refuse_id(column, id);
                    if (++count > kLargestBag) refuse_bag(column);
                    take(id.text);
                  });
  }

  /// Reads a row number for `ids = "index"`, or nothing if the value is missing.
  std::optional<int64_t> index(size_t column, std::string_view id, const Input& input) const;

  /// Adds the row as the batcher's next sample.
  void add_to(Batcher& batcher) const;

 private:
  void add_bag(size_t column, Input& input) const;
  void refuse_swallowed_rows() const;
  [[noreturn]] void refuse_id(size_t column, const NormalId& id) const;
  [[noreturn]] void refuse_bag(size_t column) const;
  [[noreturn]] void fail(size_t column, const std::string& problem) const;

  const Records& records_;
  const Columns& columns_;
  bool has_bars_;
  const std::vector<std::string_view>& cells_;
  mutable BagReader bags_;
};

}  // namespace tbe
