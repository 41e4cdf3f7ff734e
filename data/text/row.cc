#include "data/text/row.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace tbe {

const std::vector<std::string_view>& RecordReader::cells(Records& records) const {
  const std::vector<std::string_view>& found = records.cells();
  const size_t wanted = columns_.names.size();
  if (records.lines() > 2) refuse_swallowed_rows(records);
  if (found.size() == wanted) return found;
  fail(records, std::min(found.size(), wanted),
       fmt::format("the row has {} columns, not {}", found.size(), wanted));
}

void RecordReader::add_to(Inputs& inputs, Records& records) {
  const std::vector<std::string_view>& row = cells(records);
  const Places& places = columns_.places;
  size_t column = 0;
  const auto cell_at = [&](size_t place) {
    column = place;
    return place == kNoColumn ? std::string_view() : row[place];
  };
  try {
    inputs.labels.push_back(reader_.label(cell_at(places.label)));
    for (size_t i = 0; i < places.numbers.size(); ++i) {
      NumberInput& input = inputs.numbers[i];
      input.values.push_back(reader_.number(cell_at(places.numbers[i]), input));
    }
    for (size_t i = 0; i < places.bags.size(); ++i) {
      reader_.add_ids(cell_at(places.bags[i]), inputs.bags[i]);
      inputs.bags[i].end_bag();
    }
  } catch (const BadCell& bad) {
    fail(records, column, bad.what());
  }
  if (const std::string problem = inputs.crowding_of(inputs.labels.size() - 1); !problem.empty())
    throw BadRow(records.where() + ": " + problem);
  for (const size_t place : places.keys) inputs.keys.emplace_back(row[place]);
}

// Two stray quotes, as in an unquoted file of titles, make one cell of all rows between them.
void RecordReader::refuse_swallowed_rows(Records& records) const {
  const char separator = columns_.dialect.separator;
  const size_t label = columns_.places.label;
  for (std::string_view cell : records.cells()) {
    const size_t first = cell.find('\n');
    if (first == cell.rfind('\n')) continue;
    std::string_view line = cell.substr(first + 1, cell.find('\n', first + 1) - first - 1);
    if (std::ranges::count(line, separator) + 1 != std::ssize(columns_.names)) continue;
    for (size_t column = 0; label != kNoColumn && column < label; ++column)
      line.remove_prefix(line.find(separator) + 1);
    if (label == kNoColumn ? separator == ','
                           : !columns_.rules.looks_like_label(line.substr(0, line.find(separator))))
      continue;
    throw InputError(fmt::format("{}: a quoted cell spans {} lines, which look like rows{}",
                                 records.where(), records.lines(), kQuotesAdvice));
  }
}

[[gnu::noinline]] void RecordReader::fail(const Records& records, size_t column,
                                          const std::string& problem) const {
  const std::vector<std::string>& names = columns_.names;
  throw BadRow(fmt::format("{}: column {}{}: {}", records.where(), column + 1,
                           column < names.size() ? " (" + quote(names[column]) + ")" : "",
                           problem));
}

}  // namespace tbe
