// A sample of the rows of some files, as text, for `tbe init`.
#pragma once

#include <string>
#include <vector>

#include "config/job.h"
#include "data/skipped.h"

namespace tbe {

struct SampledColumn {
  std::string name;
  /// Why no job can read it, or "".
  std::string obstacle{};
  std::vector<std::string> cells{};
};

/// Where the sampled rows lie among the job's samples. Data that is too large to count is taken to
/// consist of the sampled rows.
struct RowNumbers {
  std::vector<int64_t> of_rows{};
  int64_t samples = 0;
};

struct SampledRows {
  /// The given settings, with the format that was found.
  DataConfig data;
  /// The columns of the first file, but for the label's.
  std::vector<SampledColumn> columns{};
  std::vector<float> labels{};
  /// The number of rows in all files. It is an estimate, unless all were read.
  double all_rows = 0;
  RowNumbers numbers{};
  Skipped skipped{};
};

/// Takes runs of rows from all over a few of the files, in their order. Throws InputError for bad
/// data, such as a label column that holds no labels.
SampledRows sample_rows(const DataConfig& data);

/// Reads about the same rows as the job would, and returns those that are bad.
Skipped try_reading(const Job& job, int64_t& rows);

}  // namespace tbe
