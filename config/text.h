// Small pieces of text that messages and settings share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

bool is_utf8(std::string_view text);

/// Users' text with control characters escaped, so that it cannot steer a terminal.
std::string printable(std::string_view text);

/// `printable`, cut short and in quotes.
std::string quote(std::string_view text);

/// `; did you mean "x"?` for the nearest of `valid` or, if none is near, a list of them.
std::string suggestion(std::string_view given, const std::vector<std::string>& valid);

inline std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

/// Of the ASCII letters.
bool same_but_case(std::string_view a, std::string_view b);

/// Such as "1 rank" and "2 ranks".
std::string counted(int64_t count, std::string_view noun);

/// Such as "1.50 GiB".
std::string format_bytes(double bytes);

/// Reads "1048576", "50MB" or "1.5 GiB".
std::optional<int64_t> parse_bytes(std::string_view text);

/// Such as "2026-01-31T12:00:00Z".
std::string utc_now();

}  // namespace tbe
