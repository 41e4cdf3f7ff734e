#include "data/text/row.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "data/text/first_rows.h"
#include "data/text/numbers.h"

namespace tbe {

TextRow::TextRow(Records& records, const Columns& columns)
    : records_(records),
      columns_(columns),
      has_bars_(records.text().find('|') != std::string_view::npos),
      cells_(records.cells()),
      bags_(columns.rules.id_text,
            IdNormalizer(columns.stated_decimal, columns.points_may_group())) {
  const size_t wanted = columns.names.size();
  if (records.lines() > 2) refuse_swallowed_rows();
  if (cells_.size() == wanted) return;
  fail(std::min(cells_.size(), wanted),
       fmt::format("the row has {} columns, not {}", cells_.size(), wanted));
}

[[gnu::noinline]] float TextRow::label() const {
  if (!columns_.label) return NAN;
  const std::string_view cell = cells_[*columns_.label];
  // Nearly all labels are a bare 0 or 1.
  if (cell.size() == 1 && (cell[0] | 1) == '1' && !columns_.negative.refuses(cell[0] - '0'))
    return static_cast<float>(cell[0] - '0');
  if (const std::optional<float> label = read_label(cell, columns_.rules.numbers)) {
    if (columns_.negative.refuses(*label)) fail(*columns_.label, NegativeLabel::kRefusal);
    return *label == -1 ? 0 : *label;
  }
  if (!columns_.needs_label && is_missing(cell, columns_.rules.numbers)) return NAN;
  fail(*columns_.label, quote(cell) + " is not a label: 0 or 1, true or false, yes or no");
}

[[gnu::noinline]] double TextRow::number(size_t column) const {
  const std::string_view cell = cells_[column];
  if (cell.empty()) return NAN;
  const bool commas = columns_.decimal == Decimal::kComma;
  const std::optional<double> value = read_number(cell, commas ? ',' : '.', columns_.rules.numbers);
  // The shortest text with two readings is 1,234.
  if (value && (columns_.decimal != Decimal::kAuto || cell.size() < 5)) return *value;
  const std::optional<double> other = read_number(cell, commas ? '.' : ',', columns_.rules.numbers);
  if (value) {
    const bool has_comma = cell.find(',') != std::string_view::npos;
    if (!other || other == value || (!has_comma && columns_.dialect.separator == ','))
      return *value;
    fail(column, ambiguity_of(cell));
  }
  if (!other) {
    if (is_missing(cell, columns_.rules.numbers)) return NAN;
    fail(column, quote(cell) + " is not a finite number");
  }
  if (columns_.decimal == Decimal::kAuto) return *other;
  fail(column,
       fmt::format("{} is no number with a decimal {}, which data.decimal or an earlier row "
                   "gives",
                   quote(cell), commas ? "comma" : "point"));
}

std::optional<int64_t> TextRow::index(size_t column, std::string_view id,
                                      const Input& input) const {
  int64_t index = 0;
  const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), index);
  if (error != std::errc() || end != id.data() + id.size()) {
    if (is_missing(id, Numbers::kPlain)) return std::nullopt;
    fail(column, quote(id) + R"( is not a row number, which ids = "index" asks for)");
  }
  if (input.refuses(index)) fail(column, input.refusal(index));
  return index;
}

[[gnu::noinline]] void TextRow::add_bag(size_t column, Input& input) const {
  for_ids(column, input, [&](std::string_view id) {
    if (input.table->ids != Ids::kIndex) {
      input.add_hash(hash_id(id));
    } else if (const std::optional<int64_t> row = index(column, id, input)) {
      input.ids.push_back(*row);
    }
  });
}

// Most cells hold one plain id, whose hash is worth inlining.
[[gnu::flatten]] void TextRow::add_to(Batcher& batcher) const {
  batcher.add_label(label());
  for (size_t d = 0; d < columns_.dense.size(); ++d)
    batcher.add_number(d, number(columns_.dense[d]));
  for (size_t f = 0; f < columns_.features.size(); ++f) {
    Input& input = batcher.inputs()[f];
    const std::string_view cell = cells_[columns_.features[f]];
    if (input.table->ids != Ids::kIndex && input.splits_at_bars && BagReader::is_one_id(cell)) {
      input.add_hash(hash_id(cell));
    } else if (!cell.empty()) {
      add_bag(columns_.features[f], input);
    }
    input.end_bag();
  }
  for (const size_t column : columns_.keys) batcher.add_key(cells_[column]);
}

// Two stray quotes, as in an unquoted file of titles, make one cell of all rows between them.
void TextRow::refuse_swallowed_rows() const {
  const char separator = columns_.dialect.separator;
  for (std::string_view cell : cells_) {
    const size_t first = cell.find('\n');
    if (first == cell.rfind('\n')) continue;
    std::string_view line = cell.substr(first + 1, cell.find('\n', first + 1) - first - 1);
    if (std::ranges::count(line, separator) + 1 != std::ssize(columns_.names)) continue;
    for (size_t column = 0; column < columns_.label.value_or(0); ++column)
      line.remove_prefix(line.find(separator) + 1);
    if (columns_.label ? !read_label(line.substr(0, line.find(separator)), columns_.rules.numbers)
                       : separator == ',')
      continue;
    throw InputError(fmt::format("{}: a quoted cell spans {} lines, which look like rows{}",
                                 records_.where(), records_.lines(), kQuotesAdvice));
  }
}

void TextRow::refuse_id(size_t column, const NormalId& id) const {
  const std::string_view cell = cells_[column];
  fail(column,
       quote(id.problem == IdProblem::kLostDigits ? cell : id.text) + explanation_of(id.problem));
}

void TextRow::refuse_bag(size_t column) const {
  fail(column, fmt::format("the bag has more than {} ids", kLargestBag));
}

[[gnu::noinline]] void TextRow::fail(size_t column, const std::string& problem) const {
  const std::vector<std::string>& names = columns_.names;
  throw BadRow(fmt::format("{}: column {}{}: {}", records_.where(), column + 1,
                           column < names.size() ? " (" + quote(names[column]) + ")" : "",
                           problem));
}

}  // namespace tbe
