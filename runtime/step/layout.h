// The lanes that a plan implies, and where each one's count travels. It is the same for all
// batches.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "sharding/plan.h"

namespace tbe {

class Layout {
 public:
  Layout(Device& device, int rank, const Config& config, const Plan& plan);

  struct Lane {
    int32_t index = 0;
    Feature feature;
    int32_t feature_index = 0;
  };

  /// The lanes that lead to `rank`, in the order of the features. They are the same from all ranks.
  std::span<const Lane> lanes_to(int rank) const { return lanes_to_[rank]; }

  /// Counts are kept in one array: first the slots that this rank fills, by destination, then those
  /// that it receives, by source. These give where a rank's verdict is; its lanes follow it.
  size_t sent_slot(int rank) const { return counts_to_[rank].offset / sizeof(Count); }
  size_t received_slot(int rank) const { return counts_from_[rank].offset / sizeof(Count); }
  size_t count_slots() const { return count_slots_; }
  std::span<const Extent> counts_to() const { return counts_to_; }
  std::span<const Extent> counts_from() const { return counts_from_; }

  /// Which block the `lane`-th lane from `source` to this rank becomes.
  size_t block_of(int source, size_t lane) const {
    return block_of_[lane * lanes_to_.size() + source];
  }
  size_t block_count() const { return block_of_.size(); }

  const Lanes& lanes() const { return lanes_; }
  std::span<const Feature> features() const { return host_features_; }
  bool any_unpooled() const { return std::ranges::count(features(), false, &Feature::pooled) > 0; }
  /// Whether a feature with, or without, pooling gets its vectors through the exchange buffer.
  bool any_indirect(bool pooled) const {
    return std::ranges::any_of(
        features(), [=](const Feature& each) { return !each.direct && each.pooled == pooled; });
  }
  /// The width of an output that is one matrix.
  int64_t output_dim() const { return any_unpooled() ? lanes_.most_dim : lanes_.total_dim; }
  bool any_split() const { return lanes_.lane_count > lanes_.feature_count; }

 private:
  void number_blocks(int rank);

  std::vector<std::vector<Lane>> lanes_to_;
  std::vector<Extent> counts_to_;
  std::vector<Extent> counts_from_;
  size_t count_slots_ = 0;
  std::vector<size_t> block_of_;
  std::vector<Feature> host_features_;

  Buffer<Feature> features_;
  Buffer<MessageLane> message_lanes_;
  Buffer<int32_t> lane_of_slot_;
  Lanes lanes_;
};

}  // namespace tbe
