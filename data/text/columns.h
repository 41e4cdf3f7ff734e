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
  /// The header or, in a file without one, the first sample. Titles may come before it.
  Position start{};
  bool has_header = true;
  /// Empty if the file is.
  std::vector<std::string> names{};
  /// kAuto if the file does not tell. Each number must then tell by itself.
  Decimal decimal = Decimal::kAuto;
  Decimal stated_decimal = Decimal::kAuto;
  ReadingRules rules{};

  std::optional<size_t> label{};
  bool needs_label = true;
  NegativeLabel negative{};
  std::vector<size_t> dense{};
  /// For the features of all tables, in order.
  std::vector<size_t> features{};
  std::vector<size_t> keys{};

  bool points_may_group() const {
    return decimal == Decimal::kAuto ? dialect.separator != ',' : decimal == Decimal::kComma;
  }
};

/// Reads the start of the file. Throws InputError for a column that is missing, and for numbers
/// that are ambiguous.
Columns find_columns(const Job& job, const Wanted& wanted, const std::string& path);

/// Its `next` gives the first sample.
Records open_samples(
    const std::string& path, const Columns& columns, std::function<void()> on_read = [] {},
    Rereading rereading = {});

/// Where `name` is among `names`: exactly or, failing that, in another case or Unicode form.
std::vector<size_t> places_of(const std::string& name, const std::vector<std::string>& names);

}  // namespace tbe
