// How a text file is laid out, and which of its columns feeds which input of the job. Each file may
// have its own.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/labels.h"
#include "data/source.h"
#include "data/text/records.h"

namespace tbe {

struct Columns {
  Dialect dialect{};
  /// The position of the header or, if there is none, of the first sample. Titles may precede it.
  Position start{};
  bool has_header = true;
  /// There are no names if the file is empty.
  std::vector<std::string> names{};
  /// This is kAuto if the first rows do not show the mark. Each number must then be unambiguous.
  Decimal decimal = Decimal::kAuto;
  Decimal stated_decimal = Decimal::kAuto;
  ReadingRules rules{};

  std::optional<size_t> label{};
  bool needs_label = true;
  NegativeLabel negative{};
  std::vector<size_t> dense{};
  /// The column of each feature of each table, in order.
  std::vector<size_t> features{};
  std::vector<size_t> keys{};

  bool points_may_group() const {
    return decimal == Decimal::kAuto ? dialect.separator != ',' : decimal == Decimal::kComma;
  }
};

/// Reads the start of the file. Throws InputError for a column that is missing, and for numbers
/// that are ambiguous.
Columns find_columns(const Job& job, const Wanted& wanted, const std::string& path);

/// Opens the file so that `next` gives the first sample.
Records open_samples(
    const std::string& path, const Columns& columns, std::function<void()> on_read = [] {},
    Rereading rereading = {});

/// Where `name` is among `names`: exactly or, failing that, in another case or Unicode form.
std::vector<size_t> places_of(const std::string& name, const std::vector<std::string>& names);

}  // namespace tbe
