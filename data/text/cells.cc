#include "data/text/cells.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"
#include "data/text/numbers.h"

namespace tbe {
namespace {

constexpr const char* kNoLabel =
    " is not a label: 0 or 1, true or false, yes or no. For a rating or a count, set "
    "data.label_threshold";

void add_normal_id(const NormalId& id, std::string_view cell, IdInput& input) {
  if (id.problem != IdProblem::kNone)
    throw BadCell(quote(id.problem == IdProblem::kLostDigits ? cell : id.text) +
                  explanation_of(id.problem));
  if (input.rows_of == nullptr) {
    input.add_hash(hash_id(id.text));
    return check_bag_size(input);
  }
  int64_t row = 0;
  const auto [end, error] = std::from_chars(id.text.begin(), id.text.end(), row);
  if (error == std::errc() && end == id.text.end()) return add_row_number(row, input);
  if (!is_missing(id.text, Numbers::kPlain))
    throw BadCell(quote(id.text) + R"( is not a row number, which ids = "index" asks for)");
}

}  // namespace

void add_row_number(int64_t row, IdInput& input) {
  if (input.refuses(row)) throw BadCell(input.refusal(row));
  input.ids.push_back(row);
  check_bag_size(input);
}

void check_bag_size(const IdInput& input) {
  if (std::ssize(input.ids) - input.begin_of(input.ends.size()) > kLargestBag)
    throw BadCell(fmt::format("the bag has more than {} ids", kLargestBag));
}

std::string ambiguity_of(std::string_view number) {
  return quote(number) +
         R"( may be a fraction or thousands: set data.decimal to "point" or "comma")";
}

bool CellRules::looks_like_label(std::string_view cell) const {
  return label_is_number
             ? read_number(cell, '.', reading.numbers) || read_number(cell, ',', reading.numbers)
             : read_label(cell, reading.numbers).has_value();
}

double CellRules::checked_label(double value) const {
  if (std::isnan(value) && needs_label) throw BadCell("the label is missing");
  if (label_is_number || std::isnan(value)) return value;
  // This is true of all but -1, 0 and 1. A branch on which it is could not be predicted.
  if (std::abs(value) - value * value != 0) throw BadCell(fmt::format("{}{}", value, kNoLabel));
  if (negative.refuses(value)) throw BadCell(NegativeLabel::kRefusal);
  return value == -1 ? 0 : value;
}

double CellRules::checked(double value, const NumberInput& input) const {
  constexpr double kLargestWeight = 1e15;
  if (input.kind != NumberInput::Kind::kWeight) return std::isinf(value) ? NAN : value;
  if ((value >= 0 && value <= kLargestWeight) || (std::isnan(value) && !needs_label)) return value;
  throw BadCell(std::isnan(value)
                    ? "the weight is missing"
                    : fmt::format("{} is not a weight, from 0 to {}", value, kLargestWeight));
}

void check_count_of_time(double count) {
  constexpr double kSpreadsheetYear1950 = 18'264;
  constexpr double kSpreadsheetYear2100 = 73'051;
  if (count >= kSpreadsheetYear1950 && count < kSpreadsheetYear2100) {
    throw BadCell(fmt::format(
        "{} may be a spreadsheet's number of a day, or seconds from 1970: save the column as "
        R"(dates or, for seconds, give the derived column the format "%s")",
        count));
  }
}

double CellReader::label(std::string_view cell) const {
  if (rules_.label_is_number) return rules_.checked_label(plain_number(cell));
  // Nearly all labels are a bare 0 or 1.
  if (cell.size() == 1 && (cell[0] | 1) == '1' && !rules_.negative.refuses(cell[0] - '0'))
    return cell[0] - '0';
  if (const std::optional<float> label = read_label(cell, rules_.reading.numbers))
    return rules_.checked_label(*label);
  if (!rules_.needs_label && is_missing(cell, rules_.reading.numbers)) return NAN;
  throw BadCell(quote(cell) + kNoLabel);
}

double CellReader::number(std::string_view cell, const NumberInput& input) const {
  if (input.kind == NumberInput::Kind::kNumber) return plain_number(cell);
  if (input.kind == NumberInput::Kind::kWeight) return rules_.checked(plain_number(cell), input);
  if (is_missing(cell, Numbers::kFormatted) || cell == "NaT") return NAN;
  std::optional<double> time;
  if (input.time_format.empty())
    time = read_number(cell, rules_.decimal == Decimal::kComma ? ',' : '.', Numbers::kPlain);
  if (time) check_count_of_time(*time);
  if (!time) time = read_time(cell, input.time_format);
  if (time) return *time;
  throw BadCell(fmt::format(
      "{} is not a time such as 2024-01-31 17:30, or {}", quote(cell),
      input.time_format.empty()
          ? R"(a count from 1970: give the derived column a format, such as "%m/%d/%Y %H:%M")"
          : "of the format " + quote(input.time_format)));
}

double CellReader::plain_number(std::string_view cell) const {
  if (cell.empty()) return NAN;
  const Numbers rule = rules_.reading.numbers;
  const bool commas = rules_.decimal == Decimal::kComma;
  const std::optional<double> value = read_number(cell, commas ? ',' : '.', rule);
  // The shortest text with two readings is 1,234.
  if (value && (rules_.decimal != Decimal::kAuto || cell.size() < 5)) return *value;
  const std::optional<double> other = read_number(cell, commas ? '.' : ',', rule);
  if (value) {
    const bool has_comma = cell.find(',') != std::string_view::npos;
    if (!other || other == value || (!has_comma && rules_.commas_separate)) return *value;
    throw BadCell(ambiguity_of(cell));
  }
  if (!other) {
    if (is_missing(cell, rule)) return NAN;
    if (const std::optional truth = read_boolean(cell); truth && rule == Numbers::kFormatted)
      return *truth;
    throw BadCell(quote(cell) + " is not a finite number");
  }
  if (rules_.decimal == Decimal::kAuto) return *other;
  throw BadCell(
      fmt::format("{} is no number with a decimal {}, which data.decimal or an earlier row gives",
                  quote(cell), commas ? "comma" : "point"));
}

void CellReader::split(std::string_view cell, IdInput& input) {
  bags_.for_ids(cell, input.separator, [&](const NormalId& id) { add_normal_id(id, cell, input); });
}

void CellReader::add_one_id(std::string_view text, IdInput& input) {
  bags_.take_one(text, [&](const NormalId& id) { add_normal_id(id, text, input); });
}

}  // namespace tbe
