// Converts a TOML document into settings.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <type_traits>

#include "base/text.h"
#include "config/document.h"
#include "config/names.h"
#include "config/schema.h"
#include "config/validate.h"

namespace tbe {

/// Fills settings from a document, and keeps for each key path the node that gave it.
class SettingsReader {
 public:
  explicit SettingsReader(const Document& document) : document_(document) {}

  template <class T>
  void read(const toml::node& node, const std::string& path, T& config, const auto&... others) {
    given_.emplace("", &node);
    given_[path] = &node;
    if (!node.is_table()) throw KeyError(path, "must be a section, not " + show(node));
    scopes_.push_back({node.as_table(), path.empty() ? "" : path + ".", {}, {}});
    describe(*this, config, others...);
    // This default depends on the type.
    if constexpr (std::is_same_v<T, OptimizerConfig>) {
      if (given(path + ".momentum") == nullptr)
        config.momentum = OptimizerConfig{.type = config.type}.momentum;
    }
    finish(scopes_.back());
    scopes_.pop_back();
    if (scopes_.empty()) UnusedKeys{*this, ""}.section(path, config, others...);
  }

  template <class T>
  void field(const char* key, T& value, const Traits& traits) {
    const toml::node* node = find(key);
    const std::string path = scopes_.back().prefix + key;
    if (node == nullptr) {
      if (traits.required) scopes_.back().missing.push_back(path);
      return;
    }
    given_[path] = node;
    convert(*node, path, traits, value);
  }

  template <class T>
  void section(const char* key, T& config, const auto&... others) {
    if (const toml::node* node = find(key)) read(*node, key, config, others...);
  }

  void tables(const std::string& key, auto& configs, const auto&... others) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    given_[key] = node;
    if (!node->is_array())
      throw KeyError(key, fmt::format("must be a list: write [[{}]] above each entry", key));
    for (const toml::node& each : *node->as_array()) {
      auto& table = configs.emplace_back();
      table.name = toml::node_view(each)["name"].value_or(std::string());
      read(each, key + "." + table_key(table, configs.size() - 1), table, others...);
    }
  }

  /// Runs `read_and_check`, and adds to any KeyError the place where the key was written.
  void locating(const auto& read_and_check) const {
    try {
      read_and_check();
    } catch (const KeyError& error) {
      throw ConfigError(origin(error.key()) + error.what());
    }
  }

  const toml::node* given(const std::string& path) const {
    const auto found = given_.find(path);
    return found == given_.end() ? nullptr : found->second;
  }

  const std::map<std::string, const toml::node*>& all_given() const { return given_; }

  /// Returns a message's prefix, such as "job.toml:12: ". It names where the key was written or,
  /// for a default, where the nearest enclosing section was.
  std::string origin(std::string path) const {
    while (given(path) == nullptr) {
      const size_t dot = path.rfind('.');
      path.resize(dot == std::string::npos ? 0 : dot);
    }
    const std::string place = document_.origin(*given(path));
    return place.empty() ? place : place + ": ";
  }

  void warn_unused(const std::string& path, const std::string& reason) {
    warnings_.push_back(fmt::format("{}{} has no effect: {}", origin(path), path, reason));
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Scope {
    const toml::table* table;
    std::string prefix;
    std::vector<std::string> known;
    std::vector<std::string> missing;
  };

  // It comes last, since a later key may decide whether an earlier one has an effect.
  struct UnusedKeys {
    SettingsReader& reader;
    std::string prefix;

    void field(const char* key, const auto& /*value*/, const Traits& traits) const {
      if (traits.unused != nullptr && reader.given(prefix + key) != nullptr)
        reader.warn_unused(prefix + key, traits.unused);
    }
    void section(const std::string& key, auto& config, const auto&... others) const {
      UnusedKeys inner{reader, key.empty() ? "" : prefix + key + "."};
      describe(inner, config, others...);
    }
    void tables(const std::string& key, auto& configs, const auto&... others) const {
      for (size_t i = 0; i < configs.size(); ++i)
        section(key + "." + table_key(configs[i], i), configs[i], others...);
    }
  };

  const toml::node* find(const std::string& key) {
    scopes_.back().known.push_back(key);
    return scopes_.back().table->get(key);
  }

  // Unknown keys come first, because a misspelt key is also a missing one.
  void finish(const Scope& scope) {
    for (const auto& [key, node] : *scope.table) {
      if (std::ranges::find(scope.known, key.str()) != scope.known.end()) continue;
      const std::string path = scope.prefix + std::string(key.str());
      given_[path] = &node;
      throw KeyError(path, "is an unknown key" + suggestion(key.str(), scope.known));
    }
    if (!scope.missing.empty()) throw KeyError(scope.missing.front(), "is missing");
  }

  static std::string show(const toml::node& node) {
    if (node.is_table()) return "a section";
    if (node.is_array()) return "a list";
    if (node.is_string()) return quote(node.as_string()->get());
    if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
    std::ostringstream text;
    text << toml::node_view(node);
    return text.str();
  }

  static void convert(const toml::node& node, const std::string& path, const Traits& traits,
                      int64_t& value) {
    std::optional<int64_t> number;
    if (node.is_integer()) {
      number = node.as_integer()->get();
    } else if (node.is_floating_point()) {  // such as rows = 1e6
      const double real = node.as_floating_point()->get();
      if (std::abs(real) < 0x1p62 && real == std::floor(real)) number = std::llround(real);
    } else if (node.is_string() && traits.bytes) {
      number = parse_bytes(node.as_string()->get());
    }
    const char* wanted = traits.bytes ? "a size such as \"8GiB\"" : "a whole number";
    if (!number) throw KeyError(path, fmt::format("must be {}, not {}", wanted, show(node)));
    value = *number;
  }

  static void convert(const toml::node& node, const std::string& path, const Traits& /*traits*/,
                      double& value) {
    if (!node.is_number()) throw KeyError(path, "must be a number, not " + show(node));
    value = node.is_integer() ? static_cast<double>(node.as_integer()->get())
                              : node.as_floating_point()->get();
  }

  static void convert(const toml::node& node, const std::string& path, const Traits& /*traits*/,
                      std::string& value) {
    if (!node.is_string()) throw KeyError(path, "must be text in quotes, not " + show(node));
    value = node.as_string()->get();
  }

  static void convert(const toml::node& node, const std::string& path, const Traits& /*traits*/,
                      bool& value) {
    if (!node.is_boolean()) throw KeyError(path, "must be true or false, not " + show(node));
    value = node.as_boolean()->get();
  }

  template <class T>
  static void convert(const toml::node& node, const std::string& path, const Traits& traits,
                      std::optional<T>& value) {
    convert(node, path, traits, value.emplace());
  }

  template <class Enum>
    requires std::is_enum_v<Enum>
  static void convert(const toml::node& node, const std::string& path, const Traits& traits,
                      Enum& value) {
    std::string name;
    convert(node, path, traits, name);
    const std::optional<Enum> parsed = parse_name<Enum>(name);
    if (!parsed) {
      throw KeyError(path, fmt::format("= {} is not supported{}", quote(name),
                                       suggestion(name, names_of<Enum>())));
    }
    value = *parsed;
  }

  // A single value stands for a list of one.
  template <class T>
  static void convert(const toml::node& node, const std::string& path, const Traits& traits,
                      std::vector<T>& values) {
    values.clear();
    if (const toml::array* list = node.as_array()) {
      for (const toml::node& each : *list) convert(each, path, traits, values.emplace_back());
    } else {
      convert(node, path, traits, values.emplace_back());
    }
  }

  const Document& document_;
  std::vector<Scope> scopes_;
  std::map<std::string, const toml::node*> given_;
  std::vector<std::string> warnings_;
};

}  // namespace tbe
