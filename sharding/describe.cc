#include "sharding/describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "config/names.h"
#include "config/validate.h"
#include "sharding/cost.h"
#include "sharding/speeds.h"

namespace tbe {
namespace {

constexpr int kPlanFormatVersion = 1;

// Such as "3", "0-7" or "1,3,5".
std::string ranks_text(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  const bool is_range = ranks.size() > 1 && ranks.back() - ranks.front() + 1 == std::ssize(ranks);
  return is_range ? fmt::format("{}-{}", ranks.front(), ranks.back())
                  : fmt::format("{}", fmt::join(ranks, ","));
}

std::string rows_text(const TableConfig& table) {
  if (!table.has_keys()) return std::to_string(table.rows);
  return table.rows == 0 ? "any keys" : fmt::format("{} keys", table.rows);
}

double stored_bytes(const Config& config, const TableConfig& table) {
  return row_load(config, table).memory() * static_cast<double>(table.rows);
}

struct Part {
  const char* name;
  double seconds;
};

std::array<Part, 6> parts_of(const StepTime& time) {
  return {{{"memory", time.memory},
           {"slower_tier", time.slower_tier},
           {"exchange", time.exchange},
           {"latency", time.latency},
           {"dense_model", time.dense_model},
           {"dense_exchange", time.dense_exchange}}};
}

const char* bottleneck_of(const StepTime& time) {
  return std::ranges::max(parts_of(time), {}, &Part::seconds).name;
}

std::string prediction_text(const Config& config, const Plan& plan) {
  std::string text =
      fmt::format("\npredicted: {:.3f} ms a step, {:.0f} samples a second; the bottleneck is {}\n",
                  1e3 * plan.time.total(),
                  static_cast<double>(config.runtime.plan_batch_size) / plan.time.total(),
                  bottleneck_of(plan.time));
  for (const Part& part : parts_of(plan.time)) {
    if (part.seconds > 0)
      text += fmt::format("  {:<15}{:>10.3f} ms\n", part.name, 1e3 * part.seconds);
  }
  const HardwareConfig hardware = Speeds(config, plan.cluster).hardware();
  const auto giga = [](auto value) { return static_cast<double>(value) * 1e-9; };
  return text +
         fmt::format(
             "assuming, from [hardware] and its preset \"{}\": {} a host, each with {:g} GB/s "
             "to memory,\n{:g} within the host and {:g} between hosts, {:g} GFLOP/s, and "
             "{:g} us an exchange\n",
             name_of(hardware.preset), counted(hardware.ranks_per_host, "rank"),
             giga(hardware.memory_bandwidth), giga(hardware.link_bandwidth),
             giga(hardware.network_bandwidth), giga(hardware.flops),
             1e6 * hardware.latency_seconds);
}

}  // namespace

std::string plan_text(const Config& config, const Plan& plan) {
  size_t width = 5;
  for (const TableConfig& table : config.tables) {
    width = std::max(width, printable(table.name).size());
  }
  constexpr const char* kTableLine = "{:<{}}  {:>13}  {:>5}  {:<9}  {:<9}  {:<10}  {:<7}  {:>11}\n";
  std::string text = fmt::format(kTableLine, "table", width, "rows", "dim", "precision",
                                 "placement", "sharding", "ranks", "stored");
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    const TableConfig& table = config.tables[t];
    const TablePlan& placed = plan.tables[t];
    text += fmt::format(kTableLine, printable(table.name), width, rows_text(table), table.dim,
                        name_of(table.precision), name_of(table.placement),
                        name_of(placed.sharding), ranks_text(placed.ranks),
                        table.rows == 0 ? "grows" : format_bytes(stored_bytes(config, table)));
  }
  constexpr const char* kRankLine =
      "{:>4} {:>10} {:>10} {:>10} {:>10} {:>10} {:>10} {:>10} {:>9} {:>10}\n";
  text += "\n" + fmt::format(kRankLine, "rank", "weights", "state", "stamps", "cache", "buffers",
                             "total", "offloaded", "ids/step", "sent/step");
  for (size_t rank = 0; rank < plan.loads.size(); ++rank) {
    const Load& load = plan.loads[rank];
    text +=
        fmt::format(kRankLine, rank, format_bytes(load.weights), format_bytes(load.state),
                    format_bytes(load.stamps), format_bytes(load.cache), format_bytes(load.buffers),
                    format_bytes(load.memory()), format_bytes(load.offloaded),
                    std::llround(load.lookups), format_bytes(load.all_sent()));
  }
  text += fmt::format(
      "\nbudget: {} a rank\nexchanged: {} a step of {} samples for the tables, and {} for the "
      "dense model\n",
      format_bytes(plan.cluster.budget), format_bytes(plan.exchanged_bytes()),
      config.runtime.plan_batch_size, format_bytes(plan.cluster.dense.sent * plan.cluster.ranks));
  return text + prediction_text(config, plan);
}

std::vector<TablePlan> parse_plan(const std::string& text, const Config& config, int ranks) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (json.at("version") != kPlanFormatVersion || json.at("world_size") != ranks) return {};
    std::vector<TablePlan> tables;
    for (const TableConfig& table : config.tables) {
      const nlohmann::json& saved = json.at("tables").at(tables.size());
      if (saved.at("name") != table.name || saved.at("rows") != table.rows) return {};
      const std::optional sharding = parse_name<Sharding>(saved.at("sharding").get<std::string>());
      tables.push_back(
          {table.rows, table.dim, saved.at("ranks"), sharding.value_or(Sharding::kAuto)});
    }
    return tables;
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

std::vector<std::string> plan_warnings(const Config& config, const Plan& plan) {
  std::vector<std::string> warnings;
  if (config.runtime.deduplicate_ids &&
      (plan.cluster.ranks == 1 || std::ranges::all_of(plan.tables, &TablePlan::is_replicated)))
    warnings.emplace_back(
        "runtime.deduplicate_ids has no effect: every rank has all the rows that it looks up");
  for (const TableConfig& table : config.tables) {
    if (config.runtime.deduplicate_ids == deduplicates(config.runtime, table)) continue;
    warnings.push_back(fmt::format(
        "runtime.deduplicate_ids leaves out table {}, whose min_count must see every use",
        quote(table.name)));
  }
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    if (plan.tables[t].rows == config.tables[t].rows) continue;
    warnings.emplace_back(
        "the key tables would not fit the memory budget if they were full, so the job may run out "
        "of "
        "room before they evict");
    break;
  }
  return warnings;
}

std::string sharding_summary(const Plan& plan) {
  constexpr std::array kWords = {
      "", "whole", "split by rows", "replicated", "split by columns", "split within a host"};
  std::vector<std::string> parts;
  for (size_t kind = 1; kind < kWords.size(); ++kind) {
    const auto count =
        std::ranges::count(plan.tables, static_cast<Sharding>(kind), &TablePlan::sharding);
    if (count > 0) parts.push_back(fmt::format("{} {}", count, kWords.at(kind)));
  }
  return fmt::format("{}: {}", counted(std::ssize(plan.tables), "table"), fmt::join(parts, ", "));
}

std::string plan_json(const Config& config, const Plan& plan) {
  using Json = nlohmann::ordered_json;
  Json tables = Json::array();
  for (size_t t = 0; t < plan.tables.size(); ++t) {
    const TableConfig& table = config.tables[t];
    const TablePlan& placed = plan.tables[t];
    tables.push_back({{"name", table.name},
                      {"rows", table.rows},
                      {"ids", name_of(table.ids)},
                      {"dim", table.dim},
                      {"precision", name_of(table.precision)},
                      {"placement", name_of(table.placement)},
                      {"sharding", name_of(placed.sharding)},
                      {"ranks", placed.ranks},
                      {"row_bytes", std::llround(row_load(config, table).memory())},
                      {"bytes", std::llround(stored_bytes(config, table))}});
  }
  Json ranks = Json::array();
  for (const Load& load : plan.loads) {
    ranks.push_back({{"weight_bytes", std::llround(load.weights)},
                     {"state_bytes", std::llround(load.state)},
                     {"stamp_bytes", std::llround(load.stamps)},
                     {"cache_bytes", std::llround(load.cache)},
                     {"buffer_bytes", std::llround(load.buffers)},
                     {"total_bytes", std::llround(load.memory())},
                     {"offloaded_bytes", std::llround(load.offloaded)},
                     {"ids_per_step", std::llround(load.lookups)},
                     {"sent_bytes_per_step", std::llround(load.all_sent())}});
  }
  Json seconds = {{"total", plan.time.total()}};
  for (const Part& part : parts_of(plan.time)) seconds[part.name] = part.seconds;
  const Json json = {
      {"version", kPlanFormatVersion},
      {"world_size", plan.cluster.ranks},
      {"batch_size", config.runtime.plan_batch_size},
      {"budget_bytes", std::llround(plan.cluster.budget)},
      {"exchanged_bytes_per_step", std::llround(plan.exchanged_bytes())},
      {"dense_bytes_per_step", std::llround(plan.cluster.dense.sent * plan.cluster.ranks)},
      {"predicted_seconds", seconds},
      {"bottleneck", bottleneck_of(plan.time)},
      {"tables", tables},
      {"ranks", ranks}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tbe
