#include "data/text/columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "data/text/first_rows.h"

namespace tbe {
namespace {

constexpr std::string_view kSeparators = "\t,;|";
constexpr int kMostTitleRows = 64;
constexpr size_t kCriteoColumns = 40;

using Names = std::vector<std::string>;

Names criteo_names(bool labelled) {
  Names names(labelled ? 1 : 0, "label");
  for (int i = 1; i <= 13; ++i) names.push_back(fmt::format("I{}", i));
  for (int i = 1; i <= 26; ++i) names.push_back(fmt::format("C{}", i));
  return names;
}

Names names_of_header(Records& records) {
  Names names;
  for (const std::string_view cell : records.cells()) names.emplace_back(without_padding(cell));
  return names;
}

// A row that may be the header, under one separator.
struct Candidate {
  Columns columns;
  int64_t matches = 0;

  auto merit() const { return std::pair(matches, columns.names.size()); }
};

// The header is the row that matches most of the sought names, under any separator. If no row
// matches one, it is the widest row.
Candidate find_header(const std::string& path, const Names& sought, const DataConfig& data) {
  Candidate best;
  std::exception_ptr failure;
  for (const char separator : kSeparators) {
    const Dialect dialect{separator, data.quotes, data.encoding};
    Records records(path, dialect);
    try {
      for (int row = 0; row <= kMostTitleRows && records.next(); ++row) {
        if (row == 0 && records.text().starts_with("sep=")) continue;
        Candidate found{{.dialect = dialect, .start = records.position()}};
        try {
          found.columns.names = names_of_header(records);
        } catch (const BadRow&) {
          if (!failure) failure = std::current_exception();
          continue;
        }
        found.matches = std::ranges::count_if(sought, [&](const std::string& name) {
          return !places_of(name, found.columns.names).empty();
        });
        // A lone name is a header under any separator, and a comma is the likeliest.
        const bool lone = found.columns.names.size() == 1 && found.matches > 0;
        if (lone) found.columns.dialect.separator = ',';
        if (found.merit() > best.merit()) best = found;
        if (best.matches == std::ssize(sought) && !lone) return best;
      }
    } catch (const BadEncoding&) {
      throw;
    } catch (const InputError&) {
      failure = std::current_exception();
    }
  }
  if (failure && best.matches == 0 && best.columns.names.size() < 2)
    std::rethrow_exception(failure);
  return best;
}

// What lies above the header is dropped, so it must not be data.
void check_titles(const std::string& path, const Columns& columns) {
  const size_t label = columns.places.label;
  Records records(path, columns.dialect);
  while (records.next() && records.position().offset < columns.start.offset) {
    size_t width = 0;
    try {
      const std::vector<std::string_view>& cells = records.cells();
      width = cells.size();
      if (width == 1 || (columns.has_header && width != columns.names.size()) ||
          (label != kNoColumn ? label >= width || !columns.rules.looks_like_label(cells[label])
                              : 2 * std::ranges::count(cells, "") >= std::ssize(cells)))
        continue;
    } catch (const BadRow&) {
      continue;
    }
    throw InputError(
        columns.has_header
            ? fmt::format("{}: the row looks like a sample, and the header is on line {}",
                          records.where(), columns.start.line)
            : fmt::format("{}: the row has {} columns, not {}", records.where(), width,
                          columns.names.size()));
  }
}

}  // namespace

Records open_samples(const std::string& path, const Columns& columns, std::function<void()> on_read,
                     Rereading rereading) {
  Records records(path, columns.dialect, std::move(on_read), rereading);
  if (columns.start.offset > 0) records.seek(columns.start);
  if (columns.has_header) records.next();
  return records;
}

Columns find_columns(const Job& job, const Wanted& wanted, const std::string& path) {
  const Inputs inputs(job);
  Names sought(wanted.label ? 1 : 0, job.data.label);
  const auto seek = [&](const Input& input) {
    if (wanted.label || !input.goes_with_label) sought.push_back(input.column);
  };
  std::ranges::for_each(inputs.numbers, seek);
  std::ranges::for_each(inputs.bags, seek);
  auto [columns, matches] = find_header(path, sought, job.data);
  columns.rules = {job.data, wanted};
  columns.rules.commas_separate = columns.dialect.separator == ',';
  Names& names = columns.names;
  if (names.empty()) return columns;

  const std::string where = fmt::format("{}:{}", printable(path), columns.start.line);
  const bool like_criteo =
      matches == 0 && (names.size() == kCriteoColumns || names.size() == kCriteoColumns - 1);
  if (job.data.format == DataFormat::kCriteo && matches == 0) {
    if (!like_criteo || (wanted.label && names.size() < kCriteoColumns)) {
      throw InputError(
          fmt::format("{}: the row has {} columns, and the Criteo format has {}: the label, 13 "
                      "numbers and 26 ids",
                      where, names.size(), kCriteoColumns));
    }
    columns.has_header = false;
    names = criteo_names(names.size() == kCriteoColumns);
  }

  columns.places =
      find_places(job, wanted, names, where,
                  like_criteo && columns.has_header
                      ? R"(; for Criteo rows with no header, set data.format = "criteo")"
                      : "");
  check_titles(path, columns);
  if (job.data.decimal == Decimal::kAuto)
    columns.rules.decimal = find_decimal(path, inputs, columns);
  columns.rules.negative = find_negative_label(path, columns);
  refuse_rounded_ids(path, inputs, columns);
  return columns;
}

}  // namespace tbe
