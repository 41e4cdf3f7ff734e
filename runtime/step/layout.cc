#include "runtime/step/layout.h"

#include <algorithm>

#include "config/validate.h"

namespace tbe {
namespace {

bool is_relayed(const TablePlan& placed, bool pooled) {
  return placed.sharding == Sharding::kHost && pooled;
}

// What the features of a table have in common.
Feature feature_of(const RuntimeConfig& runtime, const TableConfig& table, const TablePlan& placed,
                   int rank) {
  const bool pooled = table.pooling != Pooling::kNone;
  const bool has_shard = placed.shard_on(rank).has_value();
  const bool local = has_shard && placed.shard_count() == 1;
  // A gateway adds up vectors by their places, so every bag must have one in every lane.
  const bool through_gateway = is_relayed(placed, pooled) && !has_shard;
  const bool may_drop = table.padding_id || runtime.bad_ids == BadIds::kSkip;
  const bool sparse = !through_gateway && (placed.row_map().shards > 1 || (may_drop && !pooled) ||
                                           (deduplicates(runtime, table) && !local));
  return {.rows = table.rows,
          .padding_id = table.padding_id.value_or(0),
          .pads = table.padding_id.has_value(),
          .pooled = pooled,
          .mean = table.pooling == Pooling::kMean,
          .sparse = sparse,
          .deduplicates = deduplicates(runtime, table),
          .direct = local && !sparse,
          .dim = static_cast<int32_t>(table.dim),
          .map = placed.row_map(),
          .key_bits = table.has_keys() ? KeyMap::of(table.rows).bits : -1,
          .slices = placed.column_map().slices};
}

}  // namespace

Layout::Layout(Device& device, int rank, const Config& config, const Plan& plan)
    : rank_(rank),
      lanes_to_(plan.cluster.ranks + 1),
      hosts_(plan.cluster.ranks),
      features_(device),
      device_lanes_(device),
      lane_of_slot_(device) {
  lanes_.copies = config.runtime.bad_ids != BadIds::kSkip;
  for (int32_t t = 0; t < std::ssize(config.tables); ++t) {
    Feature feature = feature_of(config.runtime, config.tables[t], plan.tables[t], rank);
    feature.table = t;
    for (size_t left = features_of(config.tables[t]).size(); left > 0; --left)
      add_feature(feature, plan.tables[t]);
  }
  const std::vector<int32_t> lane_of_slot = number_slots();
  number_blocks();

  std::vector<Lane> lanes(lanes_.lane_count);
  for (const std::vector<NumberedLane>& together : lanes_to_) {
    for (const NumberedLane& lane : together) lanes[lane.index] = static_cast<const Lane&>(lane);
  }
  features_ = Buffer(device, host_features_);
  device_lanes_ = Buffer(device, lanes);
  lane_of_slot_ = Buffer(device, lane_of_slot);
  lanes_.features = features_.data();
  lanes_.lanes = device_lanes_.data();
  lanes_.lane_of_slot = lane_of_slot_.data();
  lanes_.slot_count = static_cast<int32_t>(lane_of_slot.size());
  lanes_.destination_count = static_cast<int32_t>(lanes_to_.size());
}

void Layout::add_feature(Feature feature, const TablePlan& placed) {
  feature.first_lane = lanes_.lane_count;
  const bool relayed = is_relayed(placed, feature.pooled);
  for (int shard = 0; shard < placed.shard_count(); ++shard) {
    const Slice columns = placed.shard(shard).columns;
    const auto destination =
        static_cast<int32_t>(placed.is_replicated() ? hosts_.size() : placed.owner_of(shard));
    lanes_to_[destination].push_back({{.feature = lanes_.feature_count,
                                       .destination = destination,
                                       .first_column = static_cast<int32_t>(columns.first),
                                       .width = static_cast<int32_t>(columns.count)},
                                      lanes_.lane_count++,
                                      relayed});
    if (relayed && hosts_[destination].empty())
      std::ranges::sort(hosts_[destination] = placed.ranks);
  }
  host_features_.push_back(feature);
  ++lanes_.feature_count;
  lanes_.total_dim += feature.dim;
  lanes_.most_dim = std::max(lanes_.most_dim, feature.dim);
  lanes_.copies = lanes_.copies && feature.map.shards == 1 && !feature.sparse && !feature.pads;

  const Feature& first = host_features_.front();
  has_one_matrix_ = has_one_matrix_ && feature.pooled == first.pooled &&
                    (feature.pooled || feature.dim == first.dim);
  any_unpooled_ = any_unpooled_ || !feature.pooled;
  any_indirect_ = any_indirect_ || !feature.direct;
  any_sparse_ = any_sparse_ || feature.sparse;
  any_keys_ = any_keys_ || feature.has_keys();
  any_relayed_ = any_relayed_ || (relayed && placed.ranks.size() < hosts_.size());
  most_slices_ = std::max(most_slices_, feature.slices);
}

// Returns the lane of each slot.
std::vector<int32_t> Layout::number_slots() {
  std::vector<int32_t> lane_of_slot;
  for (std::vector<NumberedLane>& lanes : lanes_to_) {
    if (&lanes != &lanes_to_.back()) {
      counts_to_.push_back(
          {lane_of_slot.size() * sizeof(Count), (1 + lanes.size()) * sizeof(Count)});
      lane_of_slot.push_back(kVerdictSlot);
    }
    for (NumberedLane& lane : lanes) {
      lane.slot = static_cast<int32_t>(lane_of_slot.size());
      lane_of_slot.push_back(lane.index);
    }
  }
  count_slots_ = lane_of_slot.size();
  // What this rank sends to itself is read where it was written.
  counts_from_.assign(ranks(), counts_to_[rank_]);
  for (int source = 0; source < ranks(); ++source) {
    if (source == rank_) continue;
    counts_from_[source].offset = count_slots_ * sizeof(Count);
    count_slots_ += counts_from_[source].size / sizeof(Count);
  }
  return lane_of_slot;
}

void Layout::number_blocks() {
  const std::vector<NumberedLane>& own = lanes_to_[rank_];
  const auto table_of = [&](const Lane& lane) { return host_features_[lane.feature].table; };
  for (size_t lane = 0; lane < own.size(); ++lane) {
    const auto siblings = std::ranges::equal_range(own, table_of(own[lane]), {}, table_of);
    const size_t first = siblings.begin() - own.begin();
    for (int source = 0; source < ranks(); ++source)
      block_of_.push_back(first * ranks() + source * siblings.size() + (lane - first));
  }
}

// The ranks of a host take the outsiders in turn.
int Layout::gateway(int source, int owner) const {
  const std::vector<int>& host = hosts_[owner];
  const auto later = std::ranges::lower_bound(host, source);
  if (host.empty() || (later != host.end() && *later == source)) return -1;
  return host[(source - (later - host.begin())) % host.size()];
}

}  // namespace tbe
