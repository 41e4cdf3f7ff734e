// Small pieces of text that messages and settings share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

inline bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
  for (const char c : text) bits |= c;
  return bits < 0x80;
}

/// The size in bytes of the longest prefix that is valid UTF-8.
size_t utf8_length(std::string_view text);
inline bool is_utf8(std::string_view text) { return utf8_length(text) == text.size(); }

/// Escapes control characters and invalid bytes, so that a user's text cannot steer a terminal.
std::string printable(std::string_view text);

/// Makes the text printable, cuts it to 80 bytes and puts it in quotes.
std::string quote(std::string_view text);

/// Quotes the text as one word of a command that a user is to paste into a shell.
std::string shell_word(std::string_view text);

/// Returns `; did you mean "x"?` for the nearest of `valid` or, if none is near, a list of them.
std::string suggestion(std::string_view given, const std::vector<std::string>& valid);

inline std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

/// Like `without_spaces`, but also trims no-break spaces.
inline std::string_view without_padding(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  for (size_t before = SIZE_MAX; text.size() < before;) {
    before = text.size();
    text = without_spaces(text);
    if (text.starts_with(kNoBreakSpace)) text.remove_prefix(kNoBreakSpace.size());
    if (text.ends_with(kNoBreakSpace)) text.remove_suffix(kNoBreakSpace.size());
  }
  return text;
}

/// Compares two texts, and ignores the case of ASCII letters.
bool same_but_case(std::string_view a, std::string_view b);

/// Returns text such as "1 rank" or "2 ranks".
std::string counted(int64_t count, std::string_view noun);

/// Returns text such as "1.50 GiB".
std::string format_bytes(double bytes);

/// Reads "1048576", "50MB" or "1.5 GiB".
std::optional<int64_t> parse_bytes(std::string_view text);

/// Returns the time in the form "2026-01-31T12:00:00Z".
std::string utc_now();

}  // namespace tbe
