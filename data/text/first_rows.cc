#include "data/text/first_rows.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "base/text.h"
#include "data/text/bags.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

constexpr int kRowsOfIds = 1000;
constexpr size_t kEnoughIds = 20;
constexpr int kRowsOfNumbers = 20'000;
constexpr int kEnoughMarks = 20;

// Calls `take` for each of the first rows that is well formed, while it returns true.
template <class Take>
void for_first_rows(const std::string& path, const Columns& columns, int rows, const Take& take) {
  Records records = open_samples(path, columns);
  for (int row = 0; row < rows && records.next(); ++row) {
    try {
      if (records.cells().size() == columns.names.size() && !take(records)) return;
    } catch (const BadRow&) {  // NOLINT(bugprone-empty-catch): it is for whoever reads the samples
    }
  }
}

// The ids of one length that were seen in one column.
struct SeenIds {
  std::set<std::string> padded;
  std::string first_padded;
  bool has_whole = false;
};

void refuse_rounded_column(const std::string& path, const Columns& columns, size_t column,
                           std::string_view separator) {
  BagReader bags(columns.rules.reading.id_text, IdNormalizer(columns.rules.stated_decimal));
  std::map<size_t, SeenIds> by_length;
  for_first_rows(path, columns, kRowsOfIds, [&](Records& records) {
    const std::string_view cell = records.cells()[column];
    bags.for_ids(cell, separator, [&](const NormalId& id) {
      if (id.problem != IdProblem::kNone) return;
      SeenIds& seen = by_length[id.text.size()];
      seen.has_whole =
          seen.has_whole || (!id.is_padded && id.text.back() >= '0' && id.text.back() <= '9');
      if (!id.is_padded || !seen.padded.emplace(id.text).second || seen.padded.size() > 1) return;
      seen.first_padded = fmt::format("{}: column {} ({}): {}", records.where(), column + 1,
                                      quote(columns.names[column]), quote(cell));
    });
    return true;
  });
  for (const auto& [length, seen] : by_length) {
    if (!seen.has_whole && seen.padded.size() >= kEnoughIds)
      throw InputError(seen.first_padded + explanation_of(IdProblem::kLostDigits));
  }
}

// The marks seen in a column, each of which could be a decimal mark or set off thousands.
struct AmbiguousMarks {
  std::string message;
  char mark = 0;
  int count = 0;
  bool has_integers = false;
};

}  // namespace

Decimal find_decimal(const std::string& path, const Inputs& inputs, const Columns& columns) {
  std::vector<size_t> places = columns.places.numbers;
  for (size_t i = 0; i < places.size(); ++i) {
    if (inputs.numbers[i].kind == NumberInput::Kind::kTime) places[i] = kNoColumn;
  }
  if (columns.rules.label_is_number) places.push_back(columns.places.label);
  std::erase(places, kNoColumn);
  if (places.empty()) return Decimal::kAuto;
  std::vector<AmbiguousMarks> ambiguous(places.size());
  Decimal found = Decimal::kAuto;
  for_first_rows(path, columns, kRowsOfNumbers, [&](Records& records) {
    for (size_t d = 0; d < ambiguous.size(); ++d) {
      const std::string_view cell = records.cells()[places[d]];
      const std::optional<double> by_point = read_number(cell, '.', columns.rules.reading.numbers);
      const std::optional<double> by_comma = read_number(cell, ',', columns.rules.reading.numbers);
      if (by_point.has_value() != by_comma.has_value()) {
        found = by_point ? Decimal::kPoint : Decimal::kComma;
        return false;
      }
      AmbiguousMarks& marks = ambiguous[d];
      if (by_point && by_point == by_comma) marks.has_integers = true;
      if (by_point == by_comma || marks.count++ > 0) continue;
      marks.mark = cell[cell.find_first_of(".,")];
      marks.message = fmt::format("{}: column {} ({}): {}", records.where(), places[d] + 1,
                                  quote(columns.names[places[d]]), ambiguity_of(cell));
    }
    return true;
  });
  if (found != Decimal::kAuto) return found;

  // Thousands come with smaller numbers, which have no mark. Semicolons are the sign of a country
  // with decimal commas, and commas of one without.
  const char separator = columns.dialect.separator;
  for (const AmbiguousMarks& marks : ambiguous) {
    if (marks.mark == 0) continue;
    const Decimal own = marks.mark == '.' ? Decimal::kPoint : Decimal::kComma;
    const bool is_decimal = separator == ';'
                                ? !marks.has_integers && marks.count >= kEnoughMarks
                                : marks.mark == '.' && (separator == ',' || !marks.has_integers);
    if (!is_decimal || (found != Decimal::kAuto && found != own)) throw InputError(marks.message);
    found = own;
  }
  return found;
}

NegativeLabel find_negative_label(const std::string& path, const Columns& columns) {
  NegativeLabel negative;
  const size_t column = columns.places.label;
  if (column == kNoColumn || columns.rules.label_is_number) return negative;
  for_first_rows(path, columns, NegativeLabel::kFirstLabels, [&](Records& records) {
    return negative.see(
        read_label(records.cells()[column], columns.rules.reading.numbers).value_or(1));
  });
  return negative;
}

void refuse_rounded_ids(const std::string& path, const Inputs& inputs, const Columns& columns) {
  if (columns.rules.reading.id_text == IdText::kLiteral) return;
  std::set<size_t> with_exponents;
  for_first_rows(path, columns, kRowsOfIds, [&](Records& records) {
    if (records.text().find('+') == std::string_view::npos) return true;
    for (const size_t column : columns.places.bags) {
      if (column != kNoColumn && records.cells()[column].find('+') != std::string_view::npos)
        with_exponents.insert(column);
    }
    return true;
  });
  for (size_t i = 0; i < inputs.bags.size(); ++i) {
    if (const size_t column = columns.places.bags[i]; with_exponents.contains(column))
      refuse_rounded_column(path, columns, column, inputs.bags[i].separator);
  }
}

}  // namespace tbe
