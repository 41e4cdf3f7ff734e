#include "data/text/decimal.h"

#include <fmt/format.h>

#include "base/text.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

constexpr int kRows = 20'000;
constexpr int kEnoughMarks = 20;

// Of a column in which every mark could also set off thousands.
struct Doubt {
  std::string first;
  char mark = 0;
  int marks = 0;
  bool has_integers = false;
};

}  // namespace

std::string ambiguity_of(std::string_view number) {
  return quote(number) +
         R"( may be a fraction or thousands: set data.decimal to "point" or "comma")";
}

Decimal find_decimal(const std::string& path, const Columns& columns) {
  std::vector<Doubt> doubts(columns.dense.size());
  Records records = open_samples(path, columns);
  for (int row = 0; row < kRows && !doubts.empty() && records.next(); ++row) {
    try {
      const std::vector<std::string_view>& cells = records.cells();
      for (size_t d = 0; d < doubts.size() && cells.size() == columns.names.size(); ++d) {
        const std::string_view cell = cells[columns.dense[d]];
        const std::optional<double> by_point = read_number(cell, '.', columns.rules.numbers);
        const std::optional<double> by_comma = read_number(cell, ',', columns.rules.numbers);
        if (by_point.has_value() != by_comma.has_value())
          return by_point ? Decimal::kPoint : Decimal::kComma;
        if (by_point && by_point == by_comma) doubts[d].has_integers = true;
        if (by_point == by_comma || doubts[d].marks++ > 0) continue;
        doubts[d].mark = cell[cell.find_first_of(".,")];
        doubts[d].first =
            fmt::format("{}: column {} ({}): {}", records.where(), columns.dense[d] + 1,
                        quote(columns.names[columns.dense[d]]), ambiguity_of(cell));
      }
    } catch (const BadRow&) {  // NOLINT(bugprone-empty-catch): it is for whoever reads the samples
    }
  }
  // Thousands come with smaller numbers, which have no mark. Semicolons are the sign of a country
  // with decimal commas, and commas of one without.
  const char separator = columns.dialect.separator;
  Decimal found = Decimal::kAuto;
  for (const Doubt& doubt : doubts) {
    if (doubt.mark == 0) continue;
    const Decimal own = doubt.mark == '.' ? Decimal::kPoint : Decimal::kComma;
    const bool is_decimal = separator == ';'
                                ? !doubt.has_integers && doubt.marks >= kEnoughMarks
                                : doubt.mark == '.' && (separator == ',' || !doubt.has_integers);
    if (!is_decimal || (found != Decimal::kAuto && found != own)) throw InputError(doubt.first);
    found = own;
  }
  return found;
}

}  // namespace tbe
