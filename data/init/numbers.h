// What `tbe init` makes of a column of numbers or times.
#pragma once

#include "data/init/column.h"

namespace tbe {

/// Rounds to so many significant digits, for a job file that people read.
double with_digits(double value, int digits);

/// Gives the values a mean of 0 and a deviation of 1, after a logarithm if that makes them less
/// lopsided.
ScalingConfig scaling_for(const ColumnSurvey& column);

struct Buckets {
  std::vector<double> boundaries{};
  /// Whether the labels clearly depend on the values, and whether they do otherwise than steadily.
  bool matter = false;
  bool bend = false;
};

/// Cuts the values into buckets where the labels clearly change, as a decision tree would. It then
/// halves large buckets, since a number may also matter only together with another column.
Buckets buckets_for(const std::vector<double>& values, const std::vector<float>& labels);

}  // namespace tbe
