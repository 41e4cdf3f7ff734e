#include "sharding/refusal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "config/names.h"
#include "sharding/storage.h"

namespace tbe {
namespace {

// Finds settings that shrink what the tables take of the tier that is too small.
class Adviser {
 public:
  Adviser(const Config& config, const Fits& fits, bool offload_tier)
      : config_(config), fits_(fits), offload_tier_(offload_tier) {}

  std::string advice() const {
    std::vector<std::string> found = {
        propose(config_, "precision", &TableConfig::precision, Precision::kFp16)};
    if (found[0].empty())
      found[0] = propose(config_, "precision", &TableConfig::precision, Precision::kInt8);
    if (!offload_tier_) found.push_back(propose_cache());
    found.push_back(propose(config_, "placement", &TableConfig::placement,
                            offload_tier_ ? Placement::kResident : Placement::kOffloaded));
    std::erase(found, "");
    return found.empty() ? ""
                         : fmt::format("It would fit with {}. ", fmt::join(found, ", or with "));
  }

 private:
  // Proposes the largest cache that fits, down to 1% of the rows.
  std::string propose_cache() const {
    Config smaller = config_;
    for (const double fraction : {config_.cache.fraction, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01}) {
      if (fraction > config_.cache.fraction) continue;
      smaller.cache.fraction = fraction;
      std::string size = fmt::format("cache.fraction = {}", fraction);
      if (fits_(smaller, Tiers::kBoth)) return size;
      const std::string tables =
          propose(smaller, "placement", &TableConfig::placement, Placement::kCached);
      if (!tables.empty())
        return fraction < config_.cache.fraction ? fmt::format("{} and {}", size, tables) : tables;
    }
    return "";
  }

  // Proposes the value for as few tables as possible, starting with those that gain most. Returns
  // "" if the job never fits.
  template <class Enum>
  std::string propose(const Config& config, const char* key, Enum TableConfig::* setting,
                      Enum value) const {
    std::vector<std::pair<double, size_t>> gains;
    for (const TableConfig& table : config.tables) {
      TableConfig changed = table;
      changed.*setting = value;
      if (changed.sharding == Sharding::kColumn && changed.precision == Precision::kInt8) continue;
      const double gain = bytes_of(config, table) - bytes_of(config, changed);
      if (gain > 0) gains.emplace_back(gain, &table - config.tables.data());
    }
    std::ranges::stable_sort(gains, std::greater(), [](const auto& each) { return each.first; });
    const auto with_first = [&](size_t count) {
      Config changed = config;
      for (size_t i = 0; i < count; ++i) changed.tables[gains[i].second].*setting = value;
      return changed;
    };
    const Tiers lacking = offload_tier_ ? Tiers::kOffload : Tiers::kMain;
    if (gains.empty() || !fits_(with_first(gains.size()), lacking)) return "";
    // Each further table eases the tier that is too small, but may crowd the other.
    size_t count = gains.size();
    for (size_t too_few = 0; too_few + 1 < count;) {
      const size_t middle = std::midpoint(too_few, count);
      (fits_(with_first(middle), lacking) ? count : too_few) = middle;
    }
    if (!fits_(with_first(count), Tiers::kBoth)) return "";
    std::vector<std::string> names;
    names.reserve(kMostNames + 1);
    for (size_t i = 0; i < std::min(count, kMostNames); ++i)
      names.push_back(quote(config.tables[gains[i].second].name));
    if (count > kMostNames)
      names.push_back(fmt::format("and the next {} by size", count - kMostNames));
    return fmt::format(R"({} = "{}" for {})", key, name_of(value), fmt::join(names, ", "));
  }

  double bytes_of(const Config& config, const TableConfig& table) const {
    const Load load = Storage(config, table, table.rows, table.dim).load;
    return offload_tier_ ? load.offloaded : load.memory();
  }

  static constexpr size_t kMostNames = 16;
  const Config& config_;
  const Fits& fits_;
  bool offload_tier_;
};

}  // namespace

std::string explain_refusal(const Config& config, const Plan& tightest, const Fits& fits) {
  const Cluster& cluster = tightest.cluster;
  const bool offload_tier = std::ranges::all_of(
      tightest.loads, [&](const Load& load) { return load.memory() <= cluster.budget; });
  const auto size = [offload_tier](const Load& load) {
    return offload_tier ? load.offloaded : load.memory();
  };
  const auto fullest = std::ranges::max_element(tightest.loads, {}, size);
  const auto rank = static_cast<int>(fullest - tightest.loads.begin());
  const double budget = offload_tier ? cluster.offload_budget : cluster.budget;
  const std::string& folder = config.runtime.offload_folder;
  const std::string shortfall =
      fmt::format("rank {} needs {}{}, which is {} over the budget of {} a rank", rank,
                  format_bytes(size(*fullest)),
                  !offload_tier ? ""
                  : cluster.on_gpus
                      ? " of the host's memory"
                      : " of disk in " + (folder.empty() ? "the temporary folder" : quote(folder)),
                  format_bytes(size(*fullest) - budget), format_bytes(budget));
  const std::string proposed = Adviser(config, fits, offload_tier).advice();
  if (!offload_tier && proposed.empty() && 2 * fullest->buffers > fullest->memory()) {
    return fmt::format(
        "the job does not fit: {}. Buffers and the dense model take {} of that. Use a smaller "
        "batch or model, or raise runtime.memory_budget",
        shortfall, format_bytes(fullest->buffers));
  }

  const TableConfig* culprit = config.tables.data();
  Load held;
  for (size_t t = 0; t < config.tables.size(); ++t) {
    const std::optional<ShardPlan> shard = tightest.tables[t].shard_on(rank);
    if (!shard) continue;
    const Load load =
        Storage(config, config.tables[t], shard->rows.count, shard->columns.count).load;
    if (size(load) > size(held)) std::tie(culprit, held) = std::pair(&config.tables[t], load);
  }
  const std::string takes =
      offload_tier     ? format_bytes(held.offloaded)
      : held.cache > 0 ? format_bytes(held.cache) + " of cache"
                       : fmt::format("{} of weights, {} of optimizer state and {} of decay stamps",
                                     format_bytes(held.weights), format_bytes(held.state),
                                     format_bytes(held.stamps));
  const bool forced = culprit->sharding != Sharding::kAuto && culprit->sharding != Sharding::kRow &&
                      cluster.ranks > 1;
  return fmt::format(
      "table {} does not fit: {}. The table takes {} there. {}{} {}, make the table smaller, or {}",
      quote(culprit->name), shortfall, takes, proposed, proposed.empty() ? "You could" : "Or",
      forced ? R"(set its sharding to "row" or "auto")" : "use more ranks with memory of their own",
      !offload_tier     ? "raise runtime.memory_budget"
      : cluster.on_gpus ? "raise runtime.offload_budget"
                        : "give runtime.offload_folder and runtime.offload_budget more room");
}

}  // namespace tbe
