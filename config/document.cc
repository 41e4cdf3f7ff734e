#include "config/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <vector>

#include "base/encoding.h"
#include "base/text.h"
#include "config/run_format.h"
#include "tbe/error.h"

namespace tbe {
namespace {

std::string read_job_file(const std::filesystem::path& file) {
  constexpr size_t kLimit = size_t{4} << 20;
  const std::string name = printable(file.string());
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    throw ConfigError(fmt::format("the job file {} is a folder", name));
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    throw ConfigError(fmt::format("cannot read the job file {}: {}", name,
                                  std::generic_category().message(errno)));
  }
  std::string text(kLimit + 1, '\0');
  stream.read(text.data(), std::ssize(text));
  text.resize(stream.gcount());
  if (text.size() > kLimit) {
    throw ConfigError(
        fmt::format("{} is over {}, too large for a job file", name, format_bytes(kLimit)));
  }
  text = decoded(text);
  if (const size_t valid = std::min(utf8_length(text), text.find('\0')); valid < text.size()) {
    throw ConfigError(
        fmt::format("{}:{}: the text is not UTF-8: save the job file in that encoding", name,
                    1 + std::ranges::count(text.substr(0, valid), '\n')));
  }
  return text;
}

// Returns a TOML table with the single key "value". Text that is not valid TOML becomes a string.
toml::table parse_value(const std::string& text) {
  try {
    toml::table parsed = toml::parse("value = " + text);
    if (parsed.size() == 1) return parsed;
  } catch (const toml::parse_error&) {
    return toml::table{{"value", text}};
  }
  return toml::table{{"value", text}};
}

// The members of `tables` that `selector` picks. A name wins over a position.
std::vector<toml::table*> select_tables(toml::array& tables, std::string_view selector,
                                        const std::string& origin) {
  std::vector<toml::table*> named;
  std::vector<toml::table*> placed;
  std::vector<std::string> names;
  for (toml::node& node : tables) {
    toml::table* table = node.as_table();
    if (selector == std::to_string(names.size())) placed.push_back(table);
    names.push_back((*table)["name"].value_or(std::string()));
    if (selector == "*" || selector == names.back()) named.push_back(table);
  }
  if (named.empty() && placed.empty()) {
    throw ConfigError(fmt::format("{}: there is no table {}{}", origin, quote(selector),
                                  suggestion(selector, names)));
  }
  return named.empty() ? placed : named;
}

}  // namespace

Document::Document(const std::filesystem::path& file)
    : Document(printable(file.string()), read_job_file(file)) {}

Document Document::of_text(std::string_view text) { return {"", text}; }

Document::Document(std::string name, std::string_view text)
    : file_(std::move(name)), run_format_(run_format_of(text)) {
  if (run_format_ > kRunFormat) {
    throw ConfigError(fmt::format(
        "{} is of a run of format {}, and this version of tbe reads up to {}: use a newer one",
        file_, run_format_, kRunFormat));
  }
  try {
    root_ = toml::parse(text);
  } catch (const toml::parse_error& error) {
    const toml::source_position& at = error.source().begin;
    throw ConfigError(fmt::format("{}:{}:{}: not valid TOML: {}",
                                  file_.empty() ? "settings" : file_, at.line, at.column,
                                  printable(error.description())));
  }
}

void Document::apply_override(const std::string& assignment) {
  const std::string origin = "--set " + printable(assignment);
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw ConfigError(origin + ": expected key=value, such as optimizer.learning_rate=0.1");
  }
  std::string_view key = std::string_view(assignment).substr(0, equals);
  while (key.ends_with(' ')) key.remove_suffix(1);
  assign(root_, key, parse_value(assignment.substr(equals + 1)).at("value"), origin);
}

void Document::assign(toml::table& table, std::string_view path, const toml::node& value,
                      const std::string& origin) {
  const size_t dot = path.find('.');
  const std::string_view key = path.substr(0, dot);
  if (dot == std::string_view::npos) {
    value.visit([&](const auto& typed) { table.insert_or_assign(key, typed); });
    remember(table.at(key), origin);
    return;
  }
  if (table.insert(key, toml::table()).second) remember(table.at(key), origin);
  toml::node& inner = table.at(key);
  const std::string_view rest = path.substr(dot + 1);
  if (inner.is_table()) {
    assign(*inner.as_table(), rest, value, origin);
    return;
  }
  if (!inner.is_array_of_tables()) {
    throw ConfigError(fmt::format("{}: {} is not a section", origin, quote(key)));
  }
  // A table's name may itself hold dots, so the key is what follows the last one.
  const size_t last = rest.rfind('.');
  if (last == std::string_view::npos) {
    throw ConfigError(fmt::format("{0}: write {1}.NAME.{2} for one table or {1}.*.{2} for all",
                                  origin, printable(key), printable(rest)));
  }
  for (toml::table* picked : select_tables(*inner.as_array(), rest.substr(0, last), origin)) {
    assign(*picked, rest.substr(last + 1), value, origin);
  }
}

void Document::remember(const toml::node& node, const std::string& origin) {
  overrides_[&node] = origin;
  if (const toml::table* table = node.as_table()) {
    for (const auto& [key, child] : *table) remember(child, origin);
  } else if (const toml::array* array = node.as_array()) {
    for (const toml::node& child : *array) remember(child, origin);
  }
}

std::string Document::origin(const toml::node& node) const {
  if (from_override(node)) return overrides_.at(&node);
  return &node == &root_ || file_.empty() ? file_
                                          : fmt::format("{}:{}", file_, node.source().begin.line);
}

}  // namespace tbe
