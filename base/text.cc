#include "base/text.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

namespace tbe {
namespace {

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

constexpr size_t kLongestQuote = 80;

// The size in bytes of the first character, or 0 if it is not valid UTF-8.
size_t character_length(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  return std::max<utf8proc_ssize_t>(0, utf8proc_iterate(bytes, std::ssize(text), &code));
}

}  // namespace

size_t utf8_length(std::string_view text) {
  constexpr size_t kWord = 8;
  constexpr uint64_t kHighBits = 0x8080808080808080;
  std::string_view rest = text;
  for (size_t length = 1; !rest.empty() && length > 0; rest.remove_prefix(length)) {
    uint64_t word = kHighBits;
    if (rest.size() >= kWord) std::memcpy(&word, rest.data(), kWord);
    const size_t ascii_bytes = std::countr_zero(word & kHighBits) / 8;
    length = ascii_bytes > 0 ? ascii_bytes : character_length(rest);
  }
  return text.size() - rest.size();
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const bool control = static_cast<unsigned char>(text[0]) < 0x20 || text[0] == 0x7f;
    const size_t length = control ? 0 : character_length(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

bool same_but_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, same_letter);
}

std::string quote(std::string_view text) {
  return fmt::format("\"{}{}\"", printable(text.substr(0, kLongestQuote)),
                     text.size() > kLongestQuote ? "..." : "");
}

std::string shell_word(std::string_view text) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=./").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_safe)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

std::string suggestion(std::string_view given, const std::vector<std::string>& valid) {
  if (valid.empty()) return "";
  const auto distance = [&](std::string_view name) {
    return edit_distance(given.substr(0, kLongestQuote), name.substr(0, kLongestQuote));
  };
  const std::string& nearest = *std::ranges::min_element(valid, {}, distance);
  if (valid.size() > 1 && distance(nearest) <= std::max<size_t>(1, (given.size() + 1) / 3)) {
    return fmt::format("; did you mean {}?", quote(nearest));
  }
  constexpr size_t kListed = 16;
  std::string list = "; the choices are ";
  for (size_t i = 0; i < std::min(valid.size(), kListed); ++i) {
    list += (i > 0 ? ", " : "") + quote(valid[i]);
  }
  return valid.size() > kListed ? fmt::format("{} and {} more", list, valid.size() - kListed)
                                : list;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 2, kUnits[unit]);
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"", 1},
                                                                              {"B", 1},
                                                                              {"KB", 1e3},
                                                                              {"MB", 1e6},
                                                                              {"GB", 1e9},
                                                                              {"TB", 1e12},
                                                                              {"KiB", 0x1p10},
                                                                              {"MiB", 0x1p20},
                                                                              {"GiB", 0x1p30},
                                                                              {"TiB", 0x1p40}});
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  if (text.starts_with(' ')) text.remove_prefix(1);
  for (const auto& [unit, factor] : kUnits) {
    const double bytes = number * factor;
    if (same_but_case(text, unit) && bytes >= 0 && bytes < 0x1p62)
      return static_cast<int64_t>(bytes);
  }
  return std::nullopt;
}

std::string utc_now() { return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))); }

}  // namespace tbe
