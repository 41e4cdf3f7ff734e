// How a text file is laid out, and which of its columns feeds which input of the job. Each file may
// have its own.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/text/cells.h"
#include "data/text/records.h"

namespace tbe {

struct Columns {
  Dialect dialect{};
  /// The position of the header or, if there is none, of the first sample. Titles may precede it.
  Position start{};
  bool has_header = true;
  /// There are no names if the file is empty.
  std::vector<std::string> names{};
  CellRules rules{};
  Places places{};
};

/// Reads the start of the file. Throws InputError for a column that is missing, and for numbers
/// that are ambiguous.
Columns find_columns(const Job& job, const Wanted& wanted, const std::string& path);

/// Opens the file so that `next` gives the first sample.
Records open_samples(
    const std::string& path, const Columns& columns, std::function<void()> on_read = [] {},
    Rereading rereading = {});

}  // namespace tbe
