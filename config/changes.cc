#include "config/changes.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"
#include "config/validate.h"

namespace tbe {
namespace {

// Calls `visit(key, value)` for each hyperparameter that has an effect. The value is a double or,
// for a table's override, an optional double.
template <class Optimizer>
void each_of(const std::string& section, Optimizer& optimizer, std::span<const TableConfig> tables,
             const auto& visit) {
  for (const Hyperparameter& each : kHyperparameters) {
    if (each.unused(optimizer, tables) == nullptr)
      visit(section + "." + each.key, optimizer.*each.value);
  }
}

void each_of(Config& config, const auto& visit) {
  each_of("optimizer", config.optimizer, config.tables, visit);
  for (TableConfig& table : config.tables) {
    for (const Hyperparameter& each : kHyperparameters) {
      if (each.unused(config.optimizer, {&table, 1}) == nullptr)
        visit("tables." + table.name + "." + each.key, table.optimizer.*each.change);
    }
  }
}

void each_of(Job& job, const auto& visit) {
  each_of(job.embeddings, visit);
  each_of("dense_optimizer", job.dense_optimizer, {}, visit);
}

template <class Settings>
Changes listed(Settings settings) {
  Changes all;
  each_of(settings, [&](const std::string& key, std::optional<double> value) {
    if (value) all[key] = *value;
  });
  return all;
}

template <class Settings>
Settings with(Settings settings, const Changes& changes) {
  each_of(settings, [&](const std::string& key, auto& value) {
    if (const auto found = changes.find(key); found != changes.end()) value = found->second;
  });
  return settings;
}

// Checks a key, and returns the keys that it stands for: `tables.*` expands to every table.
std::vector<std::string> keys_for(const Job& job, const std::string& key) {
  const size_t dot = key.rfind('.');
  const std::string section = key.substr(0, dot);
  const bool of_tables = section.starts_with("tables.");
  if (dot == std::string::npos ||
      (!of_tables && section != "optimizer" && section != "dense_optimizer")) {
    throw ConfigError(
        fmt::format("{} cannot change while a job runs: only the numbers of "
                    "optimizer, dense_optimizer and tables.NAME can",
                    quote(key)));
  }
  const Hyperparameter& named = hyperparameter_named(key.substr(dot + 1));
  const Config& config = job.embeddings;
  const auto refuse_if = [&](const char* reason) {
    if (reason != nullptr)
      throw ConfigError(fmt::format("{} has no effect: {}", printable(key), reason));
  };
  refuse_if(section == "dense_optimizer" ? named.unused(job.dense_optimizer)
                                         : named.unused(config.optimizer, config.tables));
  if (!of_tables) return {key};

  const std::string selector = section.substr(std::string_view("tables.").size());
  std::vector<std::string> names;
  std::vector<std::string> keys;
  for (const TableConfig& table : config.tables) {
    names.push_back(table.name);
    const char* const unused = named.unused(config.optimizer, {&table, 1});
    if (selector == table.name) refuse_if(unused);
    if (selector == table.name || (selector == "*" && unused == nullptr))
      keys.push_back("tables." + table.name + "." + named.key);
  }
  if (!keys.empty()) return keys;
  throw ConfigError(
      fmt::format("there is no table {}{}", quote(selector), suggestion(selector, names)));
}

}  // namespace

Changes hyperparameters_of(const Config& config) { return listed(config); }
Changes hyperparameters_of(const Job& job) { return listed(job); }
Config changed(Config config, const Changes& changes) { return with(std::move(config), changes); }
Job changed(Job job, const Changes& changes) { return with(std::move(job), changes); }

Changes difference(const Changes& before, const Changes& after) {
  Changes changes = after;
  std::erase_if(changes, [&](const auto& each) {
    const auto found = before.find(each.first);
    return found != before.end() && found->second == each.second;
  });
  return changes;
}

Changes parse_changes(const Job& job, const std::vector<std::string>& assignments) {
  Changes changes;
  for (const std::string_view assignment : assignments) {
    const size_t equals = assignment.rfind('=');
    if (equals == std::string::npos) {
      throw ConfigError(fmt::format("{}: expected key=value, such as optimizer.learning_rate=0.1",
                                    quote(assignment)));
    }
    const std::string key(without_spaces(assignment.substr(0, equals)));
    const std::vector<std::string> keys = keys_for(job, key);
    const std::string_view text = without_spaces(assignment.substr(equals + 1));
    double value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end())
      throw KeyError(key, "must be a number, not " + quote(text));
    for (const std::string& each : keys) changes[each] = value;
  }
  validate(changed(job, changes));
  return changes;
}

}  // namespace tbe
