#include "data/init/order.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tbe {
namespace {

// Far fewer neighbours differ in their labels than by chance, as also when each file is sorted.
bool labels_come_in_runs(const Survey& survey) {
  int64_t changes = 0;
  for (size_t row = 1; row < survey.labels.size(); ++row)
    changes += survey.labels[row] != survey.labels[row - 1] ? 1 : 0;
  const int64_t by_chance = 2 * survey.positives * (survey.rows - survey.positives) / survey.rows;
  return changes == 0 || 5 * changes < by_chance;
}

// A log's times may be a little out of order, so it compares ten parts of it.
bool rises(std::vector<double> values) {
  constexpr int64_t kParts = 10;
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (std::ssize(values) < 10 * kParts)
    return std::ranges::is_sorted(values) && !values.empty() && values.front() < values.back();
  double last_high = -HUGE_VAL;
  double first_middle = NAN;
  for (int64_t part = 0; part < kParts; ++part) {
    const auto begin = values.begin() + std::ssize(values) * part / kParts;
    const auto end = values.begin() + std::ssize(values) * (part + 1) / kParts;
    std::sort(begin, end);
    if (begin[(end - begin) / 2] < std::exchange(last_high, begin[(end - begin) * 4 / 5]))
      return false;
    if (part == 0) first_middle = begin[(end - begin) / 2];
  }
  return first_middle < values[values.size() - values.size() / (2 * kParts) - 1];
}

bool falls(const std::vector<double>& values) { return rises({values.rbegin(), values.rend()}); }

// Each id has about one run of rows, where chance would give it many.
bool comes_in_runs(const ColumnSurvey& column) {
  return column.distinct_ids > 1 && !column.has_bags && 2 * column.changes < column.cells &&
         10 * column.changes <= 11 * column.distinct_ids;
}

}  // namespace

RowOrder order_of_rows(const Survey& survey, const std::vector<Role>& roles) {
  using enum RowOrder::Kind;
  if (labels_come_in_runs(survey)) return {kByLabel};
  for (size_t c = 0; c < roles.size(); ++c) {
    const ColumnSurvey& column = survey.columns[c];
    const bool is_time = roles[c].kind == Role::Kind::kTime ||
                         (names_a_period(column.name) && column.numbers == column.cells);
    if (is_time && rises(column.values)) return {kOldestFirst, column.name};
    if (is_time && falls(column.values)) return {kNewestFirst, column.name};
  }
  for (size_t c = 0; c < roles.size(); ++c) {
    const ColumnSurvey& column = survey.columns[c];
    if (roles[c].kind == Role::Kind::kCategory ? comes_in_runs(column)
                                               : roles[c].kind == Role::Kind::kNumber &&
                                                     (rises(column.values) || falls(column.values)))
      return {kByColumn, column.name};
  }
  return {};
}

}  // namespace tbe
