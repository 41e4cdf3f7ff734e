#include "config/write.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <sstream>
#include <type_traits>

#include "config/names.h"
#include "config/schema.h"
#include "config/text.h"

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
  std::string text;

  void field(const char* key, const std::optional<double>& value, const Traits& traits) {
    if (value) field(key, *value, traits);
  }

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    if (traits.unused == nullptr) text += fmt::format("{} = {}\n", key, literal(value));
  }

  template <class T>
  void section(const std::string& key, T& config) {
    text += fmt::format("\n[{}]\n", key);
    describe(*this, config);
  }

  void tables(const std::string& key, std::vector<TableConfig>& configs) {
    for (TableConfig& table : configs) section("[" + key + "]", table);
  }
};

struct Lister {
  std::vector<std::string>& lines;
  std::string prefix;

  void field(const char* key, const std::optional<double>& value, const Traits& traits) {
    if (value) field(key, *value, traits);
  }

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    if (traits.unused == nullptr && !traits.per_rank) {
      lines.push_back(fmt::format("{}{} = {}", prefix, key, literal(value)));
    }
  }

  template <class T>
  void section(const std::string& key, T& config) {
    Lister inner{lines, prefix + printable(key) + "."};
    describe(inner, config);
  }

  void tables(const std::string& key, std::vector<TableConfig>& configs) {
    lines.push_back(fmt::format("the number of {} = {}", key, configs.size()));
    for (TableConfig& table : configs) section(key + "." + table.name, table);
  }
};

struct FlatLister {
  struct Line {
    std::string key;
    std::string value;
    const char* unused;
  };
  std::vector<Line> lines;

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    lines.push_back({key, literal(value), traits.unused});
  }
};

template <class T>
void add_idle(const char* section, T given, std::vector<std::string>& warnings) {
  T usual;
  std::array<FlatLister, 2> listers;
  describe(listers[0], given);
  describe(listers[1], usual);
  for (size_t i = 0; i < listers[0].lines.size(); ++i) {
    const FlatLister::Line& line = listers[0].lines[i];
    if (line.unused == nullptr || line.value == listers[1].lines[i].value) continue;
    warnings.push_back(fmt::format("{}.{} has no effect: {}", section, line.key, line.unused));
  }
}

template <class T>
std::vector<std::string> list(T config) {
  std::vector<std::string> lines;
  Lister lister{lines, ""};
  describe(lister, config);
  return lines;
}

}  // namespace

std::string to_toml(const Job& job) {
  Job copy = job;
  TomlWriter writer;
  describe(writer, copy);
  return writer.text;
}

std::vector<std::string> idle_settings(const Config& config) {
  std::vector<std::string> warnings;
  add_idle("optimizer", config.optimizer, warnings);
  add_idle("runtime", config.runtime, warnings);
  for (const TableConfig& table : config.tables) {
    for (const Hyperparameter& each : kHyperparameters) {
      const char* reason = each.unused(config.optimizer);
      if (reason == nullptr || !(table.optimizer.*each.change)) continue;
      warnings.push_back(
          fmt::format("tables.{}.{} has no effect: {}", printable(table.name), each.key, reason));
    }
  }
  return warnings;
}

std::vector<std::string> shared_settings(const Config& config) { return list(config); }
std::vector<std::string> shared_settings(const Job& job) { return list(job); }

}  // namespace tbe
