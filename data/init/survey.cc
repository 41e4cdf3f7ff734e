#include "data/init/survey.h"

#include <algorithm>
#include <filesystem>
#include <unordered_set>
#include <utility>

#include "data/files.h"
#include "data/safetensors/tensors.h"
#include "data/text/numbers.h"
#include "data/text/row.h"

namespace tbe {
namespace {

constexpr int64_t kMostRows = 200'000;
constexpr int64_t kMostBytes = 32 << 20;
constexpr int64_t kMostCells = 4'000'000;
constexpr size_t kMostFiles = 16;

// The rows that were read. `cells` has a list for each column of the first file.
struct SurveyedRows {
  std::vector<float> labels;
  std::vector<std::vector<std::string>> cells;
};

// Accepts 2024-01-31, 31.01.2024 or 1/31/24, with or without a time, or a time alone.
bool is_date(std::string_view text) {
  text = text.substr(0, text.find_first_of(" T"));
  std::string shape;
  for (const char c : text) {
    const char kind = c >= '0' && c <= '9' ? '9' : c;
    if (!shape.ends_with(kind)) shape += kind;
  }
  return shape == "9/9/9" || shape == "9:9:9" ||
         ((shape == "9-9-9" || shape == "9.9.9") && text.size() == 10);
}

std::optional<double> number_in(std::string_view cell) {
  const std::optional<double> by_point = read_number(cell, '.', Numbers::kFormatted);
  return by_point ? by_point : read_number(cell, ',', Numbers::kFormatted);
}

// An id can stand anywhere in a bag, so many ids that follow a separator also start other cells. In
// "Paris, France" none does. Cells that are all numbers are bags only if they look like
// 101,117,120.
bool separates_bags(const std::vector<std::string>& cells, char separator) {
  std::unordered_set<std::string_view> firsts;
  std::vector<std::string_view> laters;
  std::unordered_set<size_t> lengths;
  bool all_numbers = true;
  for (const std::string& text : cells) {
    const std::string_view cell = without_spaces(text);
    const size_t first = cell.find(separator);
    firsts.insert(without_spaces(cell.substr(0, first)));
    if (!cell.empty()) lengths.insert(cell.size());
    if (first == cell.npos) continue;
    // Words between spaces are not ids.
    if (separator == ' ' && cell.substr(0, first).find_first_of("0123456789") == cell.npos)
      return false;
    const std::string_view rest = cell.substr(first + 1);
    laters.push_back(without_spaces(rest.substr(0, rest.find(separator))));
    all_numbers = all_numbers && number_in(cell);
  }
  if (all_numbers && (lengths.size() < 2 ||
                      std::ranges::any_of(lengths, [](size_t length) { return length % 4 != 3; })))
    return false;
  return 5 * std::ranges::count_if(laters, [&](auto id) { return firsts.contains(id); }) >
         std::ssize(laters);
}

std::string separator_of(const std::vector<std::string>& cells) {
  const auto is_bag = [](const std::string& cell) {
    return cell.find('|') != std::string::npos || list_elements(cell) || is_nested_list(cell);
  };
  if (100 * std::ranges::count_if(cells, is_bag) > std::ssize(cells)) return "|";
  for (const char separator : {',', ';', '^', ' '}) {
    if (separates_bags(cells, separator)) return {separator};
  }
  return "|";
}

void survey_column(const std::vector<std::string>& cells, const std::vector<float>& labels,
                   const DataConfig& data, ColumnSurvey& column) {
  column.separator = separator_of(cells);
  BagReader bags(data.rules.id_text, IdNormalizer(data.decimal));
  IdNormalizer grouping(Decimal::kAuto, true);
  std::unordered_set<uint64_t> seen;
  double last = -HUGE_VAL;
  for (size_t row = 0; row < cells.size(); ++row) {
    if (row == cells.size() / 2) column.early_distinct_ids = std::ssize(seen);
    const std::string_view cell = without_spaces(cells[row]);
    if (is_missing(cell, Numbers::kFormatted)) continue;
    ++column.cells;
    bags.for_ids(cell, column.separator, [&](const NormalId& id) {
      seen.insert(hash_id(id.text));
      ++column.ids;
    });
    column.dates += is_date(cell) ? 1 : 0;
    const std::optional<double> number = column.separator == "|" ? number_in(cell) : std::nullopt;
    if (!number) {
      if (column.first_text.empty()) column.first_text = cell;
      continue;
    }
    ++column.numbers;
    if (*number != std::floor(*number)) {
      ++column.fractions;
      column.grouped += grouping.normalize(cell).problem == IdProblem::kTwoReadings ? 1 : 0;
    }
    column.leading_zeros += cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' ? 1 : 0;
    column.falls += *number < std::exchange(last, *number) ? 1 : 0;
    Outcomes& outcomes = column.by_number[*number];
    ++outcomes.rows;
    outcomes.positives += labels[row] == 1 ? 1 : 0;
  }
  column.distinct_ids = std::ssize(seen);
}

bool starts_with_a_sample(const std::string& path, const DataConfig& data) {
  try {
    const Columns columns = find_columns({.data = data}, {}, path);
    Records records = open_samples(path, columns);
    return records.next() && TextRow(records, columns).label() >= 0;
  } catch (const InputError&) {
    return false;
  }
}

// A first file without the label's name may hold Criteo rows.
Columns columns_of(const std::string& path, bool is_first, DataConfig& data) {
  if (is_safetensors(path))
    throw InputError(printable(path) + " is a shard: give tbe init the text");
  try {
    return find_columns({.data = data}, {}, path);
  } catch (const InputError&) {
    DataConfig criteo = data;
    criteo.format = DataFormat::kCriteo;
    if (!is_first || !starts_with_a_sample(path, criteo)) throw;
    data = criteo;
  }
  return find_columns({.data = data}, {}, path);
}

std::vector<std::string> pick_spread_files(const std::vector<std::string>& files) {
  std::vector<std::string> some(std::min(files.size(), kMostFiles));
  for (size_t i = 0; i < some.size(); ++i) some[i] = files[i * files.size() / some.size()];
  return some;
}

// Whether `rows` rows use up this file's share of the limits, as one of `files` files.
bool has_read_enough(const Records& records, int64_t rows, const Columns& columns, int64_t files) {
  return rows > 0 && (rows > std::min(kMostRows, kMostCells / std::ssize(columns.names)) / files ||
                      records.position().offset > kMostBytes / files);
}

// Returns the number of rows in the whole file, or an estimate.
double survey_file(const std::string& path, const Columns& columns, int64_t files, Survey& found,
                   SurveyedRows& surveyed) {
  std::vector<std::vector<size_t>> places;
  for (ColumnSurvey& column : found.columns) {
    places.push_back(places_of(column.name, columns.names));
    column.can_be_named = column.can_be_named && places.back().size() == 1;
  }
  int64_t rows = 0;
  for (Records records = open_samples(path, columns); records.next(); ++rows) {
    if (has_read_enough(records, rows, columns, files)) {
      const int64_t read = records.position().offset;
      const double bytes =
          static_cast<double>(std::filesystem::file_size(path)) / records.source().density();
      return static_cast<double>(rows) * std::max(1.0, bytes / static_cast<double>(read));
    }
    try {
      const TextRow row(records, columns);
      surveyed.labels.push_back(row.label());
      for (size_t c = 0; c < places.size(); ++c)
        surveyed.cells[c].emplace_back(places[c].empty() ? "" : row.text(places[c].front()));
    } catch (const BadRow& bad) {
      found.skipped.add(bad, records.lines());
    }
  }
  return static_cast<double>(rows);
}

}  // namespace

Survey survey(const DataConfig& data) {
  Survey found;
  found.data = data;
  const std::vector<std::string> files = list_files(data.train);
  const std::vector<std::string> sampled = pick_spread_files(files);
  SurveyedRows surveyed;
  double sampled_bytes = 0;
  for (const std::string& path : sampled) {
    const Columns columns = columns_of(path, sampled_bytes == 0, found.data);
    if (columns.names.empty()) continue;
    for (size_t c = 0; c < columns.names.size() && sampled_bytes == 0; ++c) {
      if (c == columns.label) continue;
      ColumnSurvey& column = found.columns.emplace_back();
      column.name = columns.names[c];
      column.can_be_named = !column.name.empty() && !same_but_case(column.name, data.label);
      surveyed.cells.emplace_back();
    }
    found.all_rows += survey_file(path, columns, std::ssize(sampled), found, surveyed);
    sampled_bytes += static_cast<double>(std::filesystem::file_size(path));
  }
  found.rows = std::ssize(surveyed.labels);
  if (found.skipped.lines > 1 + found.rows / 10) throw InputError(found.skipped.first);
  if (found.rows == 0) found.skipped.refuse_no_samples("DATA", files.front(), files.size() > 1);
  double all_bytes = 0;
  for (const std::string& path : files)
    all_bytes += static_cast<double>(std::filesystem::file_size(path));
  found.all_rows *= all_bytes / sampled_bytes;
  found.positives = std::ranges::count(surveyed.labels, 1);
  found.is_sorted = std::ranges::is_sorted(surveyed.labels) ||
                    std::ranges::is_sorted(surveyed.labels, std::greater());
  found.alike_rows =
      std::ranges::find(surveyed.labels, 1 - surveyed.labels.front()) - surveyed.labels.begin();
  for (size_t c = 0; c < found.columns.size(); ++c)
    survey_column(surveyed.cells[c], surveyed.labels, data, found.columns[c]);
  return found;
}

Skipped try_reading(const Job& job, int64_t& rows) {
  Skipped skipped;
  Batcher batcher(job);
  const std::vector<std::string> files = pick_spread_files(list_files(job.data.train));
  for (const std::string& path : files) {
    const Columns columns = find_columns(job, {}, path);
    Records records = open_samples(path, columns);
    for (int64_t own = 0;
         records.next() && !has_read_enough(records, own, columns, std::ssize(files));
         ++own, ++rows) {
      try {
        batcher.clear();
        TextRow(records, columns).add_to(batcher);
      } catch (const BadRow& bad) {
        skipped.add(bad, records.lines());
      }
    }
  }
  return skipped;
}

}  // namespace tbe
