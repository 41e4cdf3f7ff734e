// What a sample of the rows of some files shows, for `tbe init`.
#pragma once

#include <algorithm>

#include "data/init/column.h"
#include "data/inputs.h"

namespace tbe {

struct Survey {
  /// The given settings, with the format that was found.
  DataConfig data;
  std::vector<float> labels;
  int64_t rows = 0;
  int64_t positives = 0;
  /// The number of rows in all files. It is an estimate, unless all were read.
  double all_rows = 0;
  Skipped skipped;
  /// All columns but the label's.
  std::vector<ColumnSurvey> columns{};

  /// The rows of all files that have the less common label. They limit what can be learned.
  double with_rarer_label() const {
    return all_rows * static_cast<double>(std::min(positives, rows - positives)) /
           static_cast<double>(rows);
  }
  bool holds_weights(const ColumnSurvey& column) const {
    return !data.weight.empty() && !places_of(data.weight, {column.name}).empty();
  }

  /// Throws InputError for bad data, such as a label column that holds no labels.
  static Survey of(const DataConfig& data) {
    SampledRows sampled = sample_rows(data);
    Survey survey{sampled.data,
                  sampled.labels,
                  std::ssize(sampled.labels),
                  std::ranges::count(sampled.labels, 1),
                  sampled.all_rows,
                  sampled.skipped};
    for (SampledColumn& column : sampled.columns) {
      survey.columns.push_back(survey_column(column, survey.labels, data));
      column.cells = {};
    }
    return survey;
  }
};

}  // namespace tbe
