#include "data/init/column.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <unordered_set>
#include <utility>

#include "base/random.h"
#include "data/text/bags.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

constexpr std::array kDateFormats = {"%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y",  "%d-%m-%Y", "%m-%d-%Y",
                                     "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%Y/%m/%d"};

bool starts_with_a_named_month(const std::string& text) {
  std::tm time{};
  return std::ranges::any_of(kDateFormats, [&](std::string_view format) {
    return format.find("%b") != format.npos &&
           strptime(text.c_str(), std::data(format), &time) != nullptr;
  });
}

// Accepts 2024-01-31, 31.01.2024, 1/31/24 or 31 Jan 2024, with or without a time, or a time alone.
bool is_date(std::string_view text) {
  if (text.find_first_of(" -") != text.npos && starts_with_a_named_month(std::string(text)))
    return true;
  text = text.substr(0, text.find_first_of(" T"));
  std::string shape;
  for (const char c : text) {
    const char kind = c >= '0' && c <= '9' ? '9' : c;
    if (!shape.ends_with(kind)) shape += kind;
  }
  return shape == "9/9/9" || shape == "9:9:9" ||
         ((shape == "9-9-9" || shape == "9.9.9") && text.size() == 10);
}

std::optional<double> number_in(std::string_view cell, char likely_mark = '.') {
  std::optional<double> number = read_number(cell, likely_mark, Numbers::kFormatted);
  if (!number) number = read_number(cell, likely_mark == '.' ? ',' : '.', Numbers::kFormatted);
  return number ? number : read_boolean(cell);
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

// A number that only a decimal comma can explain shows how to read those such as 1,234.
char decimal_mark_of(const std::vector<std::string>& cells, Decimal stated) {
  const auto needs_comma = [](const std::string& cell) {
    return cell.find(',') != cell.npos && !read_number(cell, '.', Numbers::kFormatted) &&
           read_number(cell, ',', Numbers::kFormatted);
  };
  return stated == Decimal::kComma ||
                 (stated == Decimal::kAuto && std::ranges::any_of(cells, needs_comma))
             ? ','
             : '.';
}

// The format is "" for ISO 8601. There is none if two orders of day and month fit equally well.
std::optional<std::string> time_format_of(const std::vector<std::string>& cells) {
  const auto fitting = [&](const std::string& format) {
    int64_t count = 0;
    for (size_t row = 0; row < cells.size(); row += 1 + cells.size() / 2000)
      count += read_time(cells[row], format) ? 1 : 0;
    return count;
  };
  std::optional<std::string> best = "";
  int64_t most = fitting("");
  for (const char* date : kDateFormats) {
    for (const char* time : {"", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"}) {
      const std::string format = std::string(date) + time;
      const int64_t count = fitting(format);
      if (count > most) best = format;
      // A year of two digits makes 1/2/24 fit the format that starts with the year, too.
      if (count == most && best != "" && !format.starts_with("%Y")) best.reset();
      most = std::max(most, count);
    }
  }
  return best;
}

void survey_times(const std::vector<std::string>& cells, ColumnSurvey& column) {
  const std::optional<std::string> format = time_format_of(cells);
  if (!format) return;
  column.time_format = *format;
  for (size_t row = 0; row < cells.size(); ++row) {
    column.values[row] = read_time(cells[row], *format).value_or(NAN);
    column.times += std::isnan(column.values[row]) ? 0 : 1;
  }
}

}  // namespace

ColumnSurvey survey_column(const SampledColumn& sampled, const DataConfig& data) {
  const std::vector<std::string>& cells = sampled.cells;
  ColumnSurvey column;
  column.name = sampled.name;
  column.obstacle = sampled.obstacle;
  column.separator = separator_of(cells);
  column.values.assign(cells.size(), NAN);
  column.hashes.assign(cells.size(), 0);
  const char mark = decimal_mark_of(cells, data.decimal);
  BagReader bags(data.rules.id_text, IdNormalizer(data.decimal));
  IdNormalizer grouping(Decimal::kAuto, true);
  std::unordered_set<uint64_t> seen;
  for (size_t row = 0; row < cells.size(); ++row) {
    if (row == cells.size() / 2) column.early_distinct_ids = std::ssize(seen);
    column.changes += row > 0 && cells[row] != cells[row - 1] ? 1 : 0;
    const std::string_view cell = without_spaces(cells[row]);
    if (is_missing(cell, Numbers::kFormatted)) continue;
    ++column.cells;
    const int64_t ids_before = column.ids;
    bags.for_ids(cell, column.separator, [&](const NormalId& id) {
      seen.insert(hash_id(id.text));
      column.hashes[row] = random_bits(column.hashes[row], hash_id(id.text));
      ++column.ids;
    });
    column.has_bags = column.has_bags || column.ids > ids_before + 1;
    column.dates += is_date(cell) ? 1 : 0;
    const std::optional<double> number =
        column.separator == "|" ? number_in(cell, mark) : std::nullopt;
    if (!number) {
      if (column.first_text.empty()) column.first_text = cell;
      continue;
    }
    ++column.numbers;
    column.values[row] = *number;
    if (*number != std::floor(*number)) {
      ++column.fractions;
      column.grouped += grouping.normalize(cell).problem == IdProblem::kTwoReadings ? 1 : 0;
    }
    column.leading_zeros += cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' ? 1 : 0;
    ++column.by_number[*number];
  }
  column.distinct_ids = std::ssize(seen);
  if (2 * column.dates > column.cells) survey_times(cells, column);
  for (double last = -HUGE_VAL; const double value : column.values) {
    if (!std::isnan(value)) column.falls += value < std::exchange(last, value) ? 1 : 0;
  }
  return column;
}

}  // namespace tbe
