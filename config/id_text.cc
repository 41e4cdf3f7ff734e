#include "config/id_text.h"

#include <charconv>

#include "base/encoding.h"
#include "base/text.h"

namespace tbe {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool all_digits(std::string_view text) { return text.find_first_not_of(kDigits) == text.npos; }

// Above 2^53, a double no longer holds every integer.
bool exceeds_double(std::string_view digits) {
  constexpr std::string_view kLargest = "9007199254740992";
  if (digits.starts_with('-')) digits.remove_prefix(1);
  return digits.size() == kLargest.size() ? digits > kLargest : digits.size() > kLargest.size();
}

}  // namespace

const char* explanation_of(IdProblem problem) {
  if (problem == IdProblem::kLostDigits) {
    return " has lost digits on its way through a floating-point number: export the column as text "
           R"(or as integers. If it is no integer, set data.id_text = "literal")";
  }
  if (problem == IdProblem::kNestedList) {
    return " is a list of lists or of records: save a plain list of its ids. If it is one id, set "
           R"(data.id_text = "literal")";
  }
  return problem == IdProblem::kTwoReadings
             ? R"( may be a fraction or thousands: set data.decimal to "point" or "comma". If it )"
               "is a list, set the table's separator"
             : " stands for ids that NumPy left out when it printed the list: save it with "
               "tolist()";
}

std::string_view literal_id(std::string_view text) {
  text = without_spaces(text);
  if (!text.ends_with('0')) return text;
  const size_t mark = text.find_last_not_of('0');
  if (mark == std::string_view::npos) return text;
  // 1,000 may be a thousand.
  if (text[mark] != '.' && (text[mark] != ',' || text.size() - mark > 3)) return text;
  const size_t first = text.starts_with('-') ? 1 : 0;
  return mark > first && text.find_first_not_of(kDigits, first) == mark ? text.substr(0, mark)
                                                                        : text;
}

NormalId IdNormalizer::normalize(std::string_view text) {
  text = without_padding(text);
  const size_t first = text.starts_with('-') ? 1 : 0;
  const bool starts_as_number = text.size() > first && text[first] >= '0' && text[first] <= '9';
  if (!starts_as_number || !is_ascii(text)) {
    const NormalId id = starts_as_number ? from_spaced_thousands(text) : NormalId();
    return id.text.empty() ? NormalId{composed(text, scratch_)} : id;
  }
  const size_t mark = text.find_first_not_of(kDigits, first);
  if (mark == text.npos) return {text};
  if (const NormalId id = from_exponent_form(text); !id.text.empty()) return id;
  if (text[mark] != '.' && text[mark] != ',') return {text};
  if (const NormalId id = from_thousands(text); !id.text.empty()) return id;
  // This is an integer such as 17.0, or NumPy's 17. with no zero.
  if (text.find_first_not_of('0', mark + 1) != text.npos || text.ends_with(',')) return {text};
  const std::string_view whole = text.substr(0, mark);
  return {whole, exceeds_double(whole) ? IdProblem::kLostDigits : IdProblem::kNone};
}

// Reads an id such as 3.0000017E7 or 3e+05. Hexadecimal ids such as 12e45678 are not affected,
// since they have neither a decimal mark nor a sign.
NormalId IdNormalizer::from_exponent_form(std::string_view text) {
  const size_t first = text.starts_with('-') ? 1 : 0;
  const size_t letter = text.find_first_of("eE");
  if (letter == text.npos) return {};
  std::string_view fraction = text.substr(first + 1, letter - first - 1);
  std::string_view power = text.substr(letter + 1);
  const bool has_mark = fraction.starts_with('.') || fraction.starts_with(',');
  const bool has_sign = power.starts_with('+');
  if (!has_mark && !(has_sign && fraction.empty())) return {};
  fraction.remove_prefix(has_mark ? 1 : 0);
  power.remove_prefix(has_sign ? 1 : 0);
  if (!all_digits(fraction) || power.empty() || power.size() > 3 || !all_digits(power)) return {};
  size_t exponent = 0;
  std::from_chars(power.begin(), power.end(), exponent);
  if (fraction.find_first_not_of('0', exponent) != fraction.npos) return {};  // it is no integer
  if (text[first] == '0' && (exponent > 0 || first > 0)) return {};

  scratch_.assign(text.substr(0, first + 1)).append(fraction).resize(first + 1 + exponent, '0');
  // Spreadsheets show a number of 12 digits or more as 1.23457E+11, and save what they show.
  const bool was_rounded =
      text[letter] == 'E' && has_sign && exponent >= 11 && fraction.size() < exponent;
  return {scratch_,
          was_rounded || exceeds_double(scratch_) ? IdProblem::kLostDigits : IdProblem::kNone,
          fraction.size() < exponent};
}

// Reads an id such as 1 234, with the no-break spaces of a spreadsheet. Plain spaces do not count,
// since they may separate the ids of a list.
NormalId IdNormalizer::from_spaced_thousands(std::string_view text) {
  const size_t first = text.starts_with('-') ? 1 : 0;
  const size_t start = text.find_first_not_of(kDigits, first);
  if (text[first] == '0' || start - first > 3) return {};
  const std::string_view space = text.substr(start).starts_with("\u202f") ? "\u202f" : "\u00a0";
  scratch_ = text.substr(0, start);
  for (text.remove_prefix(start); !text.empty(); text.remove_prefix(space.size() + 3)) {
    if (!text.starts_with(space) || text.size() < space.size() + 3 ||
        !all_digits(text.substr(space.size(), 3)))
      return {};
    scratch_ += text.substr(space.size(), 3);
  }
  return {scratch_};
}

// Reads an id such as 1,234 or 12.345.678.
NormalId IdNormalizer::from_thousands(std::string_view text) {
  const size_t first = text.starts_with('-') ? 1 : 0;
  const size_t start = text.find_first_not_of(kDigits, first);
  const char mark = text[start];
  if (text[first] == '0' || start - first > 3 || (text.size() - start) % 4 != 0) return {};
  for (size_t at = start; at < text.size(); at += 4) {
    if (text[at] != mark || !all_digits(text.substr(at + 1, 3))) return {};
  }
  if (text.size() - start == 12 && mark == '.') return {};  // an IP address
  if (decimal_ == Decimal::kAuto)
    return mark == ',' || points_may_group_ ? NormalId{text, IdProblem::kTwoReadings} : NormalId();
  if ((decimal_ == Decimal::kPoint) == (mark == '.')) return {};
  scratch_ = text;
  std::erase(scratch_, mark);
  return {scratch_};
}

}  // namespace tbe
