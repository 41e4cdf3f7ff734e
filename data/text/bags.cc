#include "data/text/bags.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace tbe {
namespace {

constexpr std::string_view kBlanks = " \t\n";

// Unescapes the text between quotes. Python's escapes are JSON's, except for \' and \xe9.
std::optional<std::string> unescaped(std::string_view text) {
  if (text.find('\\') == text.npos) return std::string(text);
  std::string json = "\"";
  for (size_t at = 0; at < text.size(); ++at) {
    const bool escaped = text[at] == '\\';
    const char c = text[escaped ? ++at : at];
    if (escaped && c == 'x') {
      json += "\\u00";
    } else {
      json.append(c == '"' || (escaped && c != '\'') ? 1 : 0, '\\') += c;
    }
  }
  const nlohmann::json parsed = nlohmann::json::parse(json + '"', nullptr, false);
  return parsed.is_string() ? std::optional(parsed.get<std::string>()) : std::nullopt;
}

// The next two take an element off the front of `rest`, and return nothing if it is malformed.

std::optional<std::string> take_quoted(std::string_view& rest) {
  size_t end = 1;
  while (end < rest.size() && rest[end] != rest.front()) end += rest[end] == '\\' ? 2 : 1;
  if (end >= rest.size()) return std::nullopt;
  const std::string_view inside = rest.substr(1, end - 1);
  rest.remove_prefix(end + 1);
  return unescaped(inside);
}

std::optional<std::string> take_element(std::string_view& rest, std::string_view stops) {
  // NumPy 2 prints the scalars in a list as np.int64(7).
  const size_t bracket = rest.starts_with("np.") ? rest.substr(0, 16).find('(') : rest.npos;
  const bool wrapped = bracket != rest.npos;
  if (wrapped) rest.remove_prefix(bracket + 1);
  // Python prints bytes as b'a', and Python 2 text as u'a'.
  if (rest.starts_with("b'") || rest.starts_with("u'")) rest.remove_prefix(1);
  std::optional<std::string> element;
  if (rest.starts_with('\'') || rest.starts_with('"')) {
    element = take_quoted(rest);
  } else {
    element = rest.substr(0, rest.find_first_of(wrapped ? ")" : stops));
    rest.remove_prefix(element->size());
    if (element->find_first_of("[]{}") != std::string::npos) return std::nullopt;
  }
  if (wrapped && !rest.starts_with(')')) return std::nullopt;
  rest.remove_prefix(wrapped ? 1 : 0);
  return element;
}

// NumPy prints [101 117] for two ids, and Spark prints [New York] for one.
bool has_word_without_digits(std::string_view text) {
  for (size_t begin = 0, end = 0; (begin = text.find_first_not_of(kBlanks, end)) != text.npos;) {
    end = text.find_first_of(kBlanks, begin);
    const std::string_view word = text.substr(begin, end - begin);
    if (word.find_first_of("0123456789") == word.npos && word != "..." && word != "nan")
      return true;
  }
  return false;
}

// Returns what stands between the brackets of a list, or nothing if the cell is not a list.
std::optional<std::string_view> inside_of_list(std::string_view cell) {
  if (const size_t open = cell.find('('); open != cell.npos && open > 0 && cell.ends_with(')')) {
    const auto is_called = [name = cell.substr(0, open)](std::initializer_list<const char*> names) {
      return std::ranges::find(names, name) != names.end();
    };
    const std::string_view inside = cell.substr(open + 1, cell.size() - open - 2);
    if (is_called({"c", "set", "WrappedArray", "ArraySeq", "ArrayBuffer"})) return inside;
    if (is_called({"character", "integer", "numeric"}) && inside == "0") return "";
    // Such as array([1, 2], dtype=int32).
    if (is_called({"array", "tensor"})) cell = inside.substr(0, inside.rfind(']') + 1);
  }
  const size_t kind = cell.size() < 2 ? cell.npos : std::string_view("[{(").find(cell.front());
  if (kind == cell.npos || cell.back() != "]})"[kind]) return std::nullopt;
  const std::string_view inside = cell.substr(1, cell.size() - 2);
  // Every tuple but the empty one has a comma, and "(not set)" is an id.
  if (cell.front() == '(' && !inside.empty() && inside.find(',') == inside.npos)
    return std::nullopt;
  return inside;
}

}  // namespace

bool is_nested_list(std::string_view cell) {
  cell = without_spaces(cell);
  return (cell.starts_with("[[") && cell.ends_with("]]") && cell.find(',') != cell.npos) ||
         (cell.starts_with("[{") && cell.ends_with("}]"));
}

std::optional<std::vector<std::string>> list_elements(std::string_view cell) {
  const std::optional<std::string_view> inside = inside_of_list(without_spaces(cell));
  if (!inside) return std::nullopt;
  std::string_view rest = *inside;
  const bool has_commas = rest.find(',') != rest.npos;
  const std::string_view stops = has_commas || has_word_without_digits(rest) ? "," : kBlanks;

  std::vector<std::string> elements;
  for (size_t next = 0; (next = rest.find_first_not_of(", \t\n")) != rest.npos;) {
    rest.remove_prefix(next);
    std::optional<std::string> element = take_element(rest, stops);
    if (!element ||
        (!rest.empty() && rest.front() != ',' && kBlanks.find(rest.front()) == rest.npos))
      return std::nullopt;
    elements.push_back(std::move(*element));
  }
  return elements;
}

}  // namespace tbe
