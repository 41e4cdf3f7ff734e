// What the first rows of some files show of each column, for `tbe init`.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/skipped.h"

namespace tbe {

struct Outcomes {
  int64_t rows = 0;
  int64_t positives = 0;
};

/// The counts are of cells that are not missing.
struct ColumnSurvey {
  std::string name;
  /// False if the name is empty, appears twice, or is missing from another file.
  bool can_be_named = true;
  int64_t cells = 0;
  /// What stands between the ids of its bags.
  std::string separator = "|";
  int64_t ids = 0;
  int64_t distinct_ids = 0;
  /// The distinct ids in the first half of the rows.
  int64_t early_distinct_ids = 0;
  int64_t dates = 0;
  int64_t numbers = 0;
  int64_t fractions = 0;
  /// The fractions that could be integers with points between their thousands, such as 1.004.
  int64_t grouped = 0;
  int64_t leading_zeros = 0;
  /// How often a number was less than the one before.
  int64_t falls = 0;
  std::map<double, Outcomes> by_number;
  /// The first cell that is not a number.
  std::string first_text;
};

struct Survey {
  /// The given settings, with the format that was found.
  DataConfig data;
  int64_t rows = 0;
  int64_t positives = 0;
  /// True if the rows are sorted by label.
  bool is_sorted = false;
  /// How many of the first rows have the same label.
  int64_t alike_rows = 0;
  /// The number of rows in all files. It is an estimate, unless all were read.
  double all_rows = 0;
  Skipped skipped;
  /// All columns but the label's.
  std::vector<ColumnSurvey> columns;
};

/// Throws InputError for bad data, such as a label column that holds no labels.
Survey survey(const DataConfig& data);

/// Reads the first rows of the same files as the job would, and returns those that are bad.
Skipped try_reading(const Job& job, int64_t& rows);

}  // namespace tbe
