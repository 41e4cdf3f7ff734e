// What the rows are sorted by, which decides how `tbe init` holds some of them out.
#pragma once

#include "data/init/roles.h"

namespace tbe {

struct RowOrder {
  enum class Kind { kUnknown, kOldestFirst, kNewestFirst, kByLabel, kByColumn };
  Kind kind = Kind::kUnknown;
  /// The column, unless it is the label's.
  std::string column{};
};

/// `roles` has one for each of the survey's columns.
RowOrder order_of_rows(const Survey& survey, const std::vector<Role>& roles);

}  // namespace tbe
