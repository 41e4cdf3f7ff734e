#include "sharding/options.h"

#include <fmt/format.h>

#include "base/text.h"
#include "kernels/key_map.h"
#include "tbe/error.h"

namespace tbe {
namespace {

// A narrower slice would use a fraction of each cache line that it reads.
constexpr int64_t kLeastSliceColumns = 16;

int largest_host(const Cluster& cluster) {
  std::vector<int> sizes(cluster.ranks);
  for (const int host : cluster.hosts) ++sizes[host];
  return std::ranges::max(sizes);
}

Option on_ranks(Sharding sharding, int64_t ranks) {
  return {ranks > 1 ? sharding : Sharding::kTable, static_cast<int>(ranks)};
}

// The counts divide that of the ranks, so that the ranks fall into teams of each size.
std::vector<Option> slicings(const Cluster& cluster, int64_t most) {
  std::vector<Option> options;
  for (int slices = 2; slices <= std::min<int64_t>(most, cluster.ranks); ++slices) {
    if (cluster.ranks % slices == 0) options.push_back({Sharding::kColumn, slices});
  }
  return options;
}

bool can_number_rows(const TableConfig& table, Option option) {
  const bool by_rows = option.sharding == Sharding::kRow || option.sharding == Sharding::kHost;
  return table.has_keys() || table.rows <= kMaxShardRows * (by_rows ? option.ranks : 1);
}

// Nobody knows how large a table without `rows` will be, so it spreads over all ranks. Other key
// tables are split only if each shard gets several partitions, or their sizes would differ too
// much.
std::vector<Option> options_for_keys(const TableConfig& table, const Cluster& cluster, int host) {
  if (table.rows == 0) return {{Sharding::kRow, cluster.ranks}};
  const auto divides = [&](int64_t shards) {
    return KeyMap::of(table.rows).partitions() >= 4 * shards;
  };
  std::vector<Option> options = {{}};
  if (divides(cluster.ranks)) options.push_back({Sharding::kRow, cluster.ranks});
  if (host > 1 && host < cluster.ranks && divides(host)) options.push_back({Sharding::kHost, host});
  return options;
}

std::vector<Option> options_of_kind(const TableConfig& table, const Cluster& cluster) {
  using enum Sharding;
  if (table.sharding == kTable || cluster.ranks == 1) return {{}};
  const int host = largest_host(cluster);
  if (table.sharding == kHost) return {on_ranks(kHost, host)};
  if (table.sharding == kColumn) {
    const std::vector options = slicings(
        cluster,
        std::max<int64_t>(std::min<int64_t>(table.dim, 4), table.dim / kLeastSliceColumns));
    return options.empty() ? std::vector{on_ranks(kColumn, std::min<int64_t>(table.dim, 2))}
                           : options;
  }
  if (table.sharding == kReplicated && !cluster.rounds_alike) {
    throw ConfigError(fmt::format(
        "table {} cannot be replicated: the ranks use different instruction sets, so its copies "
        "would drift apart. Set runtime.simd to one that all hosts have",
        quote(table.name)));
  }
  if (table.sharding != kAuto) return {on_ranks(table.sharding, cluster.ranks)};
  if (table.has_keys()) return options_for_keys(table, cluster, host);

  std::vector<Option> options = {{}, {kRow, cluster.ranks}};
  // A replica needs as much fast memory for its gradients as the table would take there.
  if (table.placement == Placement::kResident && cluster.rounds_alike)
    options.push_back({kReplicated, cluster.ranks});
  if (host > 1 && host < cluster.ranks) options.push_back({kHost, host});
  if (table.precision != Precision::kInt8)
    std::ranges::copy(slicings(cluster, table.dim / kLeastSliceColumns),
                      std::back_inserter(options));
  return options;
}

}  // namespace

std::vector<std::vector<int>> ranks_by_host(const Cluster& cluster) {
  std::vector<std::vector<int>> hosts(cluster.ranks);
  for (int rank = 0; rank < cluster.ranks; ++rank) hosts[cluster.hosts[rank]].push_back(rank);
  std::erase(hosts, std::vector<int>());
  return hosts;
}

std::vector<Option> options_for(const TableConfig& table, const Cluster& cluster) {
  std::vector<Option> options = options_of_kind(table, cluster);
  std::erase_if(options, [&](Option option) { return !can_number_rows(table, option); });
  if (!options.empty()) return options;
  throw PlanError(fmt::format(
      "table {} does not fit: it has {} rows, and a rank holds at most {} of one table. Split it "
      "by rows over at least {} ranks",
      quote(table.name), table.rows, kMaxShardRows, (table.rows - 1) / kMaxShardRows + 1));
}

bool is_allowed(const TablePlan& plan, const TableConfig& table, const Cluster& cluster) {
  const Option kept{plan.sharding, static_cast<int>(plan.ranks.size())};
  if (!plan.is_possible(cluster.ranks) || !can_number_rows(table, kept)) return false;
  if (table.sharding != Sharding::kAuto &&
      options_of_kind(table, cluster).front().sharding != kept.sharding)
    return false;
  if (table.has_keys() && (plan.is_replicated() || plan.is_sliced())) return false;
  if (plan.is_replicated() && !cluster.rounds_alike) return false;
  if (kept.sharding == Sharding::kColumn) return table.precision != Precision::kInt8;
  if (kept.sharding != Sharding::kHost) return kept.ranks == 1 || kept.ranks == cluster.ranks;
  const int host = cluster.hosts[plan.owner_of(0)];
  return std::ranges::count(cluster.hosts, host) == kept.ranks &&
         std::ranges::all_of(plan.ranks, [&](int rank) { return cluster.hosts[rank] == host; });
}

}  // namespace tbe
