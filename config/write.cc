#include "config/write.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <sstream>
#include <type_traits>

#include "base/text.h"
#include "config/names.h"
#include "config/schema.h"

namespace tbe {
namespace {

std::string literal(int64_t value) { return std::to_string(value); }

std::string literal(bool value) { return value ? "true" : "false"; }

// The shortest digits that read back as the same double.
std::string literal(double value) { return fmt::format("{}", value); }

std::string literal(const std::string& value) {
  const toml::value<std::string> node(value);
  std::ostringstream text;
  text << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return text.str();
}

template <class Enum>
  requires std::is_enum_v<Enum>
std::string literal(Enum value) {
  return literal(name_of(value));
}

template <class T>
std::string literal(const std::vector<T>& values) {
  std::string text;
  for (const T& value : values) text += (text.empty() ? "" : ", ") + literal(value);
  return "[" + text + "]";
}

struct TomlWriter {
  /// If not null, it has the paths of the keys to write.
  const std::set<std::string>* only = nullptr;
  std::string text{};
  std::string prefix{};

  template <class T>
  void field(const char* key, const std::optional<T>& value, const Traits& traits) {
    if (value) field(key, *value, traits);
  }

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    if (traits.unused == nullptr && (only == nullptr || only->contains(prefix + key)))
      text += fmt::format("{} = {}\n", key, literal(value));
  }

  template <class T>
  void section(const std::string& key, T& config, const auto&... others) {
    write(key, key, config, others...);
  }

  void tables(const std::string& key, auto& configs, const auto&... others) {
    for (auto& table : configs) write("[" + key + "]", key + "." + table.name, table, others...);
  }

  void write(const std::string& heading, const std::string& path, auto& config,
             const auto&... others) {
    const size_t start = text.size();
    prefix = path + ".";
    describe(*this, config, others...);
    if (text.size() > start) text.insert(start, fmt::format("\n[{}]\n", heading));
  }
};

// Lists every key with its path. An override that is not set has an empty value.
struct Lister {
  struct Line {
    std::string path;
    std::string value;
    Traits traits;
  };
  std::vector<Line>& lines;
  std::string prefix;

  template <class T>
  void field(const char* key, const std::optional<T>& value, const Traits& traits) {
    lines.push_back({prefix + key, value ? literal(*value) : "", traits});
  }

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    lines.push_back({prefix + key, literal(value), traits});
  }

  template <class T>
  void section(const std::string& key, T& config, const auto&... others) {
    Lister inner{lines, prefix + printable(key) + "."};
    describe(inner, config, others...);
  }

  void tables(const std::string& key, auto& configs, const auto&... others) {
    lines.push_back({"the number of " + key, std::to_string(configs.size()), {}});
    for (auto& table : configs) section(key + "." + table.name, table, others...);
  }
};

template <class T>
std::vector<Lister::Line> list(T config) {
  std::vector<Lister::Line> lines;
  Lister lister{lines, ""};
  describe(lister, config);
  return lines;
}

std::vector<std::string> shared(const std::vector<Lister::Line>& lines) {
  std::vector<std::string> texts;
  for (const Lister::Line& line : lines) {
    if (line.traits.unused == nullptr && !line.traits.per_rank && !line.value.empty())
      texts.push_back(line.path + " = " + line.value);
  }
  return texts;
}

std::vector<std::string> idle(const std::vector<Lister::Line>& given,
                              const std::vector<Lister::Line>& usual) {
  std::vector<std::string> warnings;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i].traits.unused != nullptr && given[i].value != usual[i].value)
      warnings.push_back(given[i].path + " has no effect: " + given[i].traits.unused);
  }
  return warnings;
}

}  // namespace

std::string toml_string(const std::string& text) { return literal(text); }
std::string toml_list(const std::vector<std::string>& texts) { return literal(texts); }

std::string to_toml(const Job& job, const std::set<std::string>* only) {
  Job copy = job;
  TomlWriter writer{only};
  describe(writer, copy);
  return writer.text;
}

std::vector<std::string> idle_settings(const Config& config) {
  return idle(list(config), list(Config{.tables = std::vector<TableConfig>(config.tables.size())}));
}

std::vector<std::string> idle_settings(const OptimizerConfig& optimizer) {
  return idle(list(optimizer), list(OptimizerConfig{.type = optimizer.type}));
}

std::vector<std::string> shared_settings(const OptimizerConfig& optimizer) {
  return shared(list(optimizer));
}
std::vector<std::string> shared_settings(const Config& config) { return shared(list(config)); }
std::vector<std::string> shared_settings(const Job& job) { return shared(list(job)); }

}  // namespace tbe
