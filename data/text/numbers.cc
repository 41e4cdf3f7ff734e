#include "data/text/numbers.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <ctime>
#include <string>

#include "base/text.h"

namespace tbe {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_among(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words,
                             [=](std::string_view word) { return same_but_case(text, word); });
}

[[gnu::always_inline]] inline std::optional<double> read_plain(std::string_view text,
                                                               char decimal_mark) {
  double value = NAN;
  const char* const begin = text.data();
  const char* const end = begin + text.size();
  const fast_float::parse_options options(fast_float::chars_format::general, decimal_mark);
  if (fast_float::from_chars_advanced(begin, end, value, options).ptr != end ||
      !std::isfinite(value))
    return std::nullopt;
  return value;
}

// Reads a number such as 12,345,678.9.
std::optional<double> read_grouped(std::string_view text, char decimal_mark) {
  const char group = decimal_mark == '.' ? ',' : '.';
  const std::string_view whole = text.substr(0, text.find(decimal_mark));
  const size_t first = whole.starts_with('-') ? 1 : 0;
  if (whole.size() < first + 5 || whole[first] == '0' || whole[first] == group) return std::nullopt;
  std::string bare(whole.substr(0, first));
  for (size_t at = first; at < whole.size(); ++at) {
    if ((whole.size() - at) % 4 == 0 ? whole[at] != group : !is_digit(whole[at]))
      return std::nullopt;
    if (whole[at] != group) bare += whole[at];
  }
  return read_plain(bare += text.substr(whole.size()), decimal_mark);
}

// Removes the first of `words` that the text starts with or, if `at_end`, ends with.
bool strip(std::string_view& text, std::initializer_list<std::string_view> words, bool at_end) {
  for (const std::string_view word : words) {
    if (!(at_end ? text.ends_with(word) : text.starts_with(word))) continue;
    text = without_padding(text.substr(at_end ? 0 : word.size(), text.size() - word.size()));
    return true;
  }
  return false;
}

bool strip_currency(std::string_view& text, bool at_end) {
  return strip(
      text,
      {"US$", "R$", "$", "€", "£", "¥", "₹", "₩", "₽", "zł", "kr", "USD", "EUR", "GBP", "CHF"},
      at_end);
}

// Reads a number such as 1 931,97 or 1'931.97.
std::optional<double> read_spaced(std::string_view text, char decimal_mark) {
  const auto take_digits = [&] {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    return digits;
  };
  std::string bare(take_digits());
  if (bare.empty() || bare.size() > 3 || bare[0] == '0') return std::nullopt;
  while (strip(text, {" ", "\u00a0", "\u202f", "\u2009", "'", "’"}, false)) {
    const std::string_view group = take_digits();
    if (group.size() != 3) return std::nullopt;
    bare += group;
  }
  return read_plain(bare += text, decimal_mark);
}

// Allows a currency, a percent sign, spaces between thousands, and brackets for a minus.
std::optional<double> read_formatted(std::string_view text, char decimal_mark) {
  const auto strip_minus = [&] { return strip(text, {"-", "−"}, false); };
  text = without_padding(text);
  bool negative = text.ends_with(')') && strip(text, {"("}, false) && strip(text, {")"}, true);
  negative = negative || strip_minus();
  const bool is_money = strip_currency(text, false) || strip_currency(text, true);
  negative = negative || (is_money && strip_minus());
  const bool is_percent = !is_money && strip(text, {"%"}, true);
  if (text.empty() || text.front() == '-') return std::nullopt;
  std::optional<double> value = read_plain(text, decimal_mark);
  if (!value) value = read_grouped(text, decimal_mark);
  if (!value) value = read_spaced(text, decimal_mark);
  if (!value) return std::nullopt;
  return (negative ? -*value : *value) / (is_percent ? 100 : 1);
}

// Returns what follows the time, or null.
const char* read_iso_time(const char* text, std::tm& time) {
  const char* rest =
      std::strspn(text, "0123456789") == 4 ? strptime(text, "%Y-%m-%d", &time) : nullptr;
  if (rest == nullptr || (*rest != 'T' && *rest != ' ')) return rest;
  rest = strptime(rest + 1, "%H:%M", &time);
  if (rest != nullptr && *rest == ':') rest = strptime(rest, ":%S", &time);
  if (rest != nullptr && *rest == '.') rest += 1 + std::strspn(rest + 1, "0123456789");
  if (rest == nullptr || *rest == 0) return rest;
  return strptime(rest, std::string_view(rest) == " UTC" ? " UTC" : "%z", &time);
}

}  // namespace

bool is_missing(std::string_view text, Numbers rule) {
  text = without_spaces(text);
  if (text.empty() || is_digit(text[0])) return text.empty();
  if (is_among(text, {"NA", "NaN", "null", "N/A", "#N/A", "<NA>", "None", "\\N", "?", "-"}))
    return true;
  if (text[0] == '-' || text[0] == '+') text.remove_prefix(1);
  return rule == Numbers::kFormatted && is_among(text, {"inf", "infinity", "∞", "nan"});
}

std::optional<double> read_number(std::string_view text, char decimal_mark, Numbers rule) {
  // Most numbers are small counts.
  if (uint32_t count = 0;
      !text.empty() && text.size() < 10 && std::ranges::all_of(text, [&](char c) {
        count = 10 * count + static_cast<uint32_t>(c - '0');
        return is_digit(c);
      }))
    return count;
  text = without_spaces(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  std::optional<double> value = read_plain(text, decimal_mark);
  if (!value) value = read_grouped(text, decimal_mark);
  return value || rule == Numbers::kPlain ? value : read_formatted(text, decimal_mark);
}

std::optional<float> read_label(std::string_view text, Numbers rule) {
  text = without_spaces(text);
  if (text.size() == 1 && (text[0] | 1) == '1') return text[0] - '0';
  if (is_among(text, {"true", "yes", "t", "y"})) return 1;
  if (is_among(text, {"false", "no", "f", "n"})) return 0;
  const std::optional<double> value =
      read_number(text, text.find(',') == text.npos ? '.' : ',', rule);
  if (value == 0.0 || value == 1.0 || (value == -1.0 && rule == Numbers::kFormatted))
    return value == 0.0 ? 0 : static_cast<float>(*value);
  return std::nullopt;
}

std::optional<double> read_boolean(std::string_view text) {
  text = without_spaces(text);
  if (same_but_case(text, "true")) return 1;
  return same_but_case(text, "false") ? std::optional(0.0) : std::nullopt;
}

std::optional<double> read_time(std::string_view text, const std::string& format) {
  using namespace std::chrono;
  const std::string ended(without_spaces(text));
  const auto start = [] {
    std::tm time{};
    time.tm_year = 70;
    time.tm_mday = 1;
    return time;
  };
  std::tm time = start();
  const char* rest = read_iso_time(ended.c_str(), time);
  if ((rest == nullptr || *rest != 0) && !format.empty())
    rest = strptime(ended.c_str(), format.c_str(), &(time = start()));
  const year_month_day date = year(1900 + time.tm_year) / (1 + time.tm_mon) / time.tm_mday;
  if (rest == nullptr || *rest != 0 || !date.ok()) return std::nullopt;
  const sys_seconds moment = sys_days(date) + hours(time.tm_hour) + minutes(time.tm_min) +
                             seconds(time.tm_sec - time.tm_gmtoff);
  return static_cast<double>(moment.time_since_epoch().count());
}

}  // namespace tbe
