// What a sample of the rows shows of one column, for `tbe init`.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/init/rows.h"

namespace tbe {

/// The counts are of cells that are not missing.
struct ColumnSurvey {
  std::string name;
  /// Why no job can read it, or "".
  std::string obstacle;
  int64_t cells = 0;
  /// What stands between the ids of its bags.
  std::string separator = "|";
  int64_t ids = 0;
  bool has_bags = false;
  int64_t distinct_ids = 0;
  /// The distinct ids in the first half of the rows.
  int64_t early_distinct_ids = 0;
  int64_t dates = 0;
  int64_t numbers = 0;
  int64_t fractions = 0;
  /// The fractions that could be integers with points between their thousands, such as 1.004.
  int64_t grouped = 0;
  int64_t leading_zeros = 0;
  /// How often a number or a time was less than the one before, and a cell other than that one.
  int64_t falls = 0;
  int64_t changes = 0;
  /// The cells that are times, if they are written in `time_format`. Where day and month could be
  /// either way round, there are none.
  int64_t times = 0;
  std::string time_format;
  /// How many cells hold each number.
  std::map<double, int64_t> by_number;
  /// The first cell that is not a number.
  std::string first_text;
  /// For each row, its number or time, or else NaN; and a hash of its ids, which is 0 without any.
  std::vector<double> values;
  std::vector<uint64_t> hashes;
};

ColumnSurvey survey_column(const SampledColumn& sampled, const DataConfig& data);

}  // namespace tbe
