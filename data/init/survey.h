// What a sample of the rows of some files shows, for `tbe init`.
#pragma once

#include <algorithm>

#include "data/init/column.h"
#include "data/inputs.h"
#include "data/split.h"

namespace tbe {

struct Survey {
  /// The given settings, with the format that was found.
  DataConfig data;
  std::vector<float> labels;
  int64_t rows = 0;
  int64_t positives = 0;
  /// The number of rows in all files. It is an estimate, unless all were read.
  double all_rows = 0;
  RowNumbers numbers;
  Skipped skipped;
  /// All columns but the label's.
  std::vector<ColumnSurvey> columns{};

  /// The rows of all files that have the less common label, going by `some` sampled rows. They
  /// limit what can be learned.
  double with_rarer_label(const std::vector<size_t>& some) const {
    const int64_t ones = std::ranges::count(some, 1.F, [&](size_t row) { return labels[row]; });
    return all_rows * static_cast<double>(std::min(ones, std::ssize(some) - ones)) /
           static_cast<double>(some.size());
  }
  bool holds_weights(const ColumnSurvey& column) const {
    return !data.weight.empty() && !places_of(data.weight, {column.name}).empty();
  }

  /// The sampled rows that a job with these settings does not hold out. Only the start of a large
  /// file is sampled, which may lie wholly in the holdout. Then there is nothing else to go by.
  std::vector<size_t> training_rows(const DataConfig& settings) const {
    const Split split(numbers.samples, settings);
    std::vector<size_t> kept;
    for (size_t row = 0; row < labels.size(); ++row) {
      if (!split.is_held(numbers.of_rows[row])) kept.push_back(row);
    }
    return kept.empty() ? training_rows({}) : kept;
  }

  /// Throws InputError for bad data, such as a label column that holds no labels.
  static Survey of(const DataConfig& data) {
    SampledRows sampled = sample_rows(data);
    Survey survey{sampled.data,
                  sampled.labels,
                  std::ssize(sampled.labels),
                  std::ranges::count(sampled.labels, 1),
                  sampled.all_rows,
                  sampled.numbers,
                  sampled.skipped};
    for (SampledColumn& column : sampled.columns) {
      survey.columns.push_back(survey_column(column, data));
      column.cells = {};
    }
    return survey;
  }
};

}  // namespace tbe
