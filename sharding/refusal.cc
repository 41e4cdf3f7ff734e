#include "sharding/refusal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "config/names.h"
#include "config/text.h"
#include "sharding/cost.h"
#include "sharding/storage.h"

namespace tbe {
namespace {

using Fits = std::function<bool(const Config&)>;

double bytes_of(const Config& config, const TableConfig& table) {
  return row_load(config, table).memory() * static_cast<double>(table.rows);
}

// The higher, the less memory.
int thrift(Precision precision) { return -weight_bytes(precision, 64); }
int thrift(Placement placement) {
  return placement == Placement::kOffloaded ? 2 : placement == Placement::kCached ? 1 : 0;
}

// Gives the value to ever more of the largest tables that gain by it, until the job fits. Empty if
// it never does.
template <class Enum>
std::string propose(Config config, const Fits& fits, const char* key, Enum TableConfig::* setting,
                    Enum value) {
  std::vector<TableConfig*> others;
  for (TableConfig& table : config.tables) {
    if (thrift(table.*setting) < thrift(value)) others.push_back(&table);
  }
  std::ranges::stable_sort(others, std::greater(),
                           [&](const TableConfig* table) { return bytes_of(config, *table); });
  std::vector<std::string> names;
  while (names.size() < others.size()) {
    for (size_t more = 1 + names.size() / 4; more > 0 && names.size() < others.size(); --more) {
      others[names.size()]->*setting = value;
      names.push_back(quote(others[names.size()]->name));
    }
    if (!fits(config)) continue;
    const std::string tables = names.size() <= 3
                                   ? fmt::format("{}", fmt::join(names, " and "))
                                   : fmt::format("the {} largest tables", names.size());
    return fmt::format(R"({} = "{}" for {})", key, name_of(value), tables);
  }
  return "";
}

std::string proposals(const Config& config, const Fits& fits) {
  std::vector<std::string> found;
  for (const Precision precision : {Precision::kFp16, Precision::kInt8}) {
    if (found.empty())
      found.push_back(propose(config, fits, "precision", &TableConfig::precision, precision));
    std::erase(found, "");
  }
  // The largest cache that fits, down to 1% of the rows.
  Config smaller = config;
  std::string cached;
  for (const double fraction : {config.cache.fraction, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01}) {
    if (fraction > config.cache.fraction) continue;
    smaller.cache.fraction = fraction;
    const std::string size =
        fraction < config.cache.fraction ? fmt::format("cache.fraction = {}", fraction) : "";
    cached = fits(smaller)
                 ? size
                 : propose(smaller, fits, "placement", &TableConfig::placement, Placement::kCached);
    if (cached.empty()) continue;
    found.push_back(cached == size || size.empty() ? cached : cached + " and " + size);
    break;
  }
  found.push_back(
      propose(config, fits, "placement", &TableConfig::placement, Placement::kOffloaded));
  std::erase(found, "");
  return found.empty() ? "" : fmt::format("It would fit with {}. ", fmt::join(found, ", or with "));
}

}  // namespace

std::string explain_refusal(const Config& config, const Plan& tightest, const Fits& fits) {
  const Cluster& cluster = tightest.cluster;
  const bool slow = std::ranges::all_of(
      tightest.loads, [&](const Load& load) { return load.memory() <= cluster.budget; });
  const auto size = [slow](const Load& load) { return slow ? load.offloaded : load.memory(); };
  const auto fullest = std::ranges::max_element(tightest.loads, {}, size);
  const auto rank = static_cast<int>(fullest - tightest.loads.begin());
  const double budget = slow ? cluster.offload_budget : cluster.budget;
  const std::string shortfall =
      fmt::format("rank {} needs {}{}, which is {} over the budget of {} a rank", rank,
                  format_bytes(size(*fullest)),
                  !slow             ? ""
                  : cluster.on_gpus ? " of the host's memory"
                                    : " of disk",
                  format_bytes(size(*fullest) - budget), format_bytes(budget));
  const std::string proposed = proposals(config, fits);
  if (!slow && proposed.empty() && 2 * fullest->buffers > fullest->memory()) {
    return fmt::format(
        "the job does not fit: {}. Buffers and the dense model take {} of that. Use a smaller "
        "batch or model, or raise runtime.memory_budget",
        shortfall, format_bytes(fullest->buffers));
  }

  const TableConfig* culprit = config.tables.data();
  Load held;
  for (size_t t = 0; t < config.tables.size(); ++t) {
    const TablePlan& placed = tightest.tables[t];
    const int shard = placed.shard_on(rank, cluster.ranks);
    if (shard < 0) continue;
    const Load load =
        Storage(config, config.tables[t], placed.shard_rows(shard, config.tables[t].rows)).load;
    if (size(load) > size(held)) std::tie(culprit, held) = std::pair(&config.tables[t], load);
  }
  const std::string takes =
      slow             ? format_bytes(held.offloaded)
      : held.cache > 0 ? format_bytes(held.cache) + " of cache"
                       : fmt::format("{} of weights, {} of optimizer state and {} of decay stamps",
                                     format_bytes(held.weights), format_bytes(held.state),
                                     format_bytes(held.stamps));
  const bool forced = culprit->sharding == Sharding::kTable && cluster.ranks > 1;
  return fmt::format(
      "table {} does not fit: {}. The table takes {} there. {}{} {}, make the table smaller, or {}",
      quote(culprit->name), shortfall, takes, proposed, proposed.empty() ? "You could" : "Or",
      forced ? R"(set its sharding to "row" or "auto")" : "use more ranks with memory of their own",
      !slow             ? "raise runtime.memory_budget"
      : cluster.on_gpus ? "raise runtime.offload_budget"
                        : "give runtime.offload_folder and runtime.offload_budget more room");
}

}  // namespace tbe
