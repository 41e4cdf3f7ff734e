#include "worker/score_file.h"

#include <fmt/format.h>

#include <utility>

#include "data/text/numbers.h"

namespace tbe {
namespace {

bool starts_like_a_formula(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  return first != text.npos && std::string_view("=+-@\t\r\n").find(text[first]) != text.npos &&
         (text[0] != '-' || !read_number(text, '.', Numbers::kPlain));
}

}  // namespace

void ScoreLines::add_key(std::string_view key) {
  const bool quoted = key.find_first_of(",;\t\"\r\n") != key.npos;
  if (quoted) text_ += '"';
  if (!raw_ && starts_like_a_formula(key)) {
    text_ += '\'';
    ++guarded_;
  }
  for (const char c : key) text_.append(c == '"' ? 2 : 1, c);
  text_ += quoted ? "\"," : ",";
}

void ScoreLines::add_score(float score) {
  fmt::format_to(std::back_inserter(text_), "{}\n", score);
}
void ScoreLines::add_heading() { text_.append(kScoreColumn) += '\n'; }
std::string ScoreLines::take() { return std::exchange(text_, {}); }

bool holds_scores(std::string_view start, std::string_view header) {
  if (!start.starts_with(header)) return false;
  bool in_quotes = false;
  for (size_t at = header.size(), cell = at; at < start.size(); ++at) {
    in_quotes = in_quotes != (start[at] == '"');
    if (in_quotes || (start[at] != ',' && start[at] != '\n')) continue;
    if (start[at] == '\n') {
      const std::string_view text = start.substr(cell, at - cell);
      const double score = read_number(text, '.', Numbers::kPlain).value_or(-1);
      if (score < 0 || score > 1 || fmt::format("{}", static_cast<float>(score)) != text)
        return false;
    }
    cell = at + 1;
  }
  return true;
}

}  // namespace tbe
