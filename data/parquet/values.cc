#include "data/parquet/values.h"

#include <fmt/format.h>

#include "base/text.h"

namespace tbe {
namespace {

CellRules with_decimal_point(CellRules rules) {
  rules.decimal = rules.stated_decimal = Decimal::kPoint;
  return rules;
}

bool is_held_as_text(const LoadedColumn& column) { return column.type >= ValueType::kDecimal; }

std::string_view text_in(const LoadedColumn& column, int64_t value) {
  return column.is_null[value] != 0 ? std::string_view() : column.texts[value];
}

}  // namespace

double number_of(const LoadedColumn& column, int64_t value) {
  if (column.is_null[value] != 0) return NAN;
  switch (column.type) {
    case ValueType::kFloat:
    case ValueType::kDouble:
      return column.reals[value];
    case ValueType::kUnsigned:
      return static_cast<double>(static_cast<uint64_t>(column.integers[value]));
    case ValueType::kDate:
      return 86'400 * static_cast<double>(column.integers[value]);
    case ValueType::kTime: {
      // Whole seconds, as in text. A double would round some nanoseconds up into the next hour.
      const auto [seconds, rest] = std::div(column.integers[value], column.ticks_per_second);
      return static_cast<double>(rest < 0 ? seconds - 1 : seconds);
    }
    default:
      return static_cast<double>(column.integers[value]);
  }
}

ValueReader::ValueReader(const CellRules& rules)
    : rules_(rules), strings_(rules), digits_(with_decimal_point(rules)) {}

double ValueReader::label(const LoadedColumn& column, int64_t row) const {
  const int64_t value = column.begin_of(row);
  if (column.type == ValueType::kText) return strings_.label(text_in(column, value));
  // A float32 of 3.3 must not fall below a threshold of 3.3.
  if (is_held_as_text(column) || (column.type == ValueType::kFloat && rules_.label_is_number))
    return digits_.label(column.text_of_value(value));
  return rules_.checked_label(number_of(column, value));
}

void ValueReader::add_numbers(const LoadedColumn& column, std::span<const int64_t> rows,
                              NumberInput& input) const {
  const bool is_count = input.kind == NumberInput::Kind::kTime && column.type != ValueType::kTime &&
                        column.type != ValueType::kDate;
  if (is_held_as_text(column)) {
    const CellReader& reader = column.type == ValueType::kText ? strings_ : digits_;
    for (const int64_t row : rows)
      input.values.push_back(reader.number(text_in(column, column.begin_of(row)), input));
  } else if ((is_count && !input.time_format.empty()) ||
             (input.is_compared && column.type == ValueType::kFloat)) {
    // A float32 of 0.7 must not fall below a boundary of 0.7.
    for (const int64_t row : rows)
      input.values.push_back(digits_.number(column.text_of_value(row), input));
  } else {
    for (const int64_t row : rows) {
      const double value = number_of(column, row);
      if (is_count) check_count_of_time(value);
      input.values.push_back(rules_.checked(value, input));
    }
  }
}

void ValueReader::add_bags(const LoadedColumn& column, std::span<const int64_t> rows,
                           IdInput& input) {
  if (column.type == ValueType::kText && !column.is_list) {
    for (const int64_t row : rows) {
      strings_.add_ids(text_in(column, column.begin_of(row)), input);
      input.end_bag();
    }
    return;
  }
  for (const int64_t row : rows) {
    for (int64_t value = column.begin_of(row), end = column.end_of(row); value < end; ++value) {
      if (column.is_null[value] == 0) add_id(column, value, input);
    }
    if (column.is_list) check_bag_size(input);
    input.end_bag();
  }
}

void ValueReader::add_id(const LoadedColumn& column, int64_t value, IdInput& input) {
  if (column.type == ValueType::kInteger) {
    if (input.rows_of != nullptr) return add_row_number(column.integers[value], input);
    const fmt::format_int text(column.integers[value]);
    return input.add_hash(hash_id({text.data(), text.size()}));
  }
  if (column.type == ValueType::kText) return strings_.add_one_id(column.texts[value], input);
  const std::string text = column.text_of_value(value);
  const bool is_real = column.type == ValueType::kFloat || column.type == ValueType::kDouble;
  if (is_real && rules_.reading.id_text != IdText::kLiteral &&
      std::abs(column.reals[value]) > (column.type == ValueType::kFloat ? 0x1p24 : 0x1p53))
    throw BadCell(quote(text) + explanation_of(IdProblem::kLostDigits));
  digits_.add_one_id(text, input);
}

}  // namespace tbe
