#include "runtime/step/layout.h"

#include <algorithm>

#include "config/validate.h"

namespace tbe {

Layout::Layout(Device& device, int rank, const Config& config, const Plan& plan)
    : lanes_to_(plan.cluster.ranks),
      features_(device),
      message_lanes_(device),
      lane_of_slot_(device) {
  const int ranks = plan.cluster.ranks;
  for (int32_t t = 0; t < std::ssize(config.tables); ++t) {
    const TableConfig& table = config.tables[t];
    const TablePlan& placed = plan.tables[t];
    const bool pooled = table.pooling != Pooling::kNone;
    // An id that is dropped still has its row in such an output, which its owner does not know.
    const bool leaves_gaps = !pooled && config.runtime.bad_ids == BadIds::kSkip;
    for (size_t left = features_of(table).size(); left > 0; --left) {
      const Feature feature{.rows = table.rows,
                            .table = t,
                            .map = placed.row_map(),
                            .first_lane = lanes_.lane_count,
                            .dim = static_cast<int32_t>(table.dim),
                            .pooled = pooled,
                            .mean = table.pooling == Pooling::kMean,
                            .direct = !placed.is_split() && placed.shard_on(rank) && !leaves_gaps};
      lanes_.total_dim += feature.dim;
      lanes_.most_dim = std::max(lanes_.most_dim, feature.dim);
      for (int shard = 0; shard < placed.shard_count(); ++shard)
        lanes_to_[placed.owner_of(shard)].push_back(
            {lanes_.lane_count++, feature, lanes_.feature_count});
      host_features_.push_back(feature);
      ++lanes_.feature_count;
    }
  }

  std::vector<MessageLane> message_lanes;
  std::vector<int32_t> lane_of_slot;
  for (const std::vector<Lane>& lanes : lanes_to_) {
    counts_to_.push_back({lane_of_slot.size() * sizeof(Count), (1 + lanes.size()) * sizeof(Count)});
    lane_of_slot.push_back(kVerdictSlot);
    for (const Lane& lane : lanes) {
      message_lanes.push_back({lane.feature_index, lane.index - lane.feature.first_lane,
                               static_cast<int32_t>(lane_of_slot.size())});
      lane_of_slot.push_back(lane.index);
    }
  }
  count_slots_ = lane_of_slot.size();
  // What this rank sends to itself is read where it was written.
  counts_from_.assign(ranks, counts_to_[rank]);
  for (int source = 0; source < ranks; ++source) {
    if (source == rank) continue;
    counts_from_[source].offset = count_slots_ * sizeof(Count);
    count_slots_ += counts_from_[source].size / sizeof(Count);
  }
  number_blocks(rank);

  features_ = Buffer(device, host_features_);
  message_lanes_ = Buffer(device, message_lanes);
  lane_of_slot_ = Buffer(device, lane_of_slot);
  lanes_.features = features_.data();
  lanes_.message_lanes = message_lanes_.data();
  lanes_.lane_of_slot = lane_of_slot_.data();
  lanes_.slot_count = static_cast<int32_t>(lane_of_slot.size());
}

void Layout::number_blocks(int rank) {
  const std::vector<Lane>& own = lanes_to_[rank];
  const size_t ranks = lanes_to_.size();
  for (size_t lane = 0; lane < own.size(); ++lane) {
    const auto siblings = std::ranges::equal_range(
        own, own[lane].feature.table, {}, [](const Lane& each) { return each.feature.table; });
    const size_t first = siblings.begin() - own.begin();
    for (size_t source = 0; source < ranks; ++source) {
      block_of_.push_back(first * ranks + source * siblings.size() + (lane - first));
    }
  }
}

}  // namespace tbe
