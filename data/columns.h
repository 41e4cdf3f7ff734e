// Which column of a file feeds which input of the job. Each file may order them in its own way.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.h"
#include "data/records.h"

namespace tbe {

struct Columns {
  /// False if the first record is a sample already.
  bool has_header = true;
  std::vector<std::string> names;
  size_t label = 0;
  std::vector<size_t> dense;
  /// For the features of all tables, in order.
  std::vector<size_t> features;
};

/// From a file that stands at its first record. Throws InputError for a column that is missing.
Columns find_columns(const Job& job, Records& records);

std::string_view without_spaces(std::string_view text);

}  // namespace tbe
