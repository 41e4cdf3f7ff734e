// The lanes that a plan implies, and where each one's count travels. It is the same for all
// batches.
#pragma once

#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "sharding/plan.h"

namespace tbe {

/// It rounds up, so that every lane's vectors start on 16 bytes.
inline size_t lane_floats(int64_t vectors, int64_t width) { return (vectors * width + 3) / 4 * 4; }

/// The bytes from word `begin` to word `end`. Ids and floats are both one word.
inline Extent words(size_t begin, size_t end) { return {begin * 4, (end - begin) * 4}; }

class Layout {
 public:
  Layout(Device& device, int rank, const Config& config, const Plan& plan);

  struct NumberedLane : Lane {
    int32_t index = 0;
    /// Its table is pooled and split by host. Ranks outside that host have a gateway for it.
    bool relayed = false;
  };

  int rank() const { return rank_; }
  int ranks() const { return static_cast<int>(counts_to_.size()); }
  /// The lanes that lead to a destination, in the order of the features. They are the same from all
  /// ranks. The destination `ranks()` stands for this rank's replicas.
  std::span<const NumberedLane> lanes_to(int destination) const { return lanes_to_[destination]; }

  /// The ranks that share relayed tables with this one, in order. Without any, it is empty.
  std::span<const int> host() const { return hosts_[rank_]; }
  /// The rank that adds up the pooled vectors of `owner`'s host for `source`, or -1 if there is
  /// none.
  int gateway(int source, int owner) const;
  bool any_relayed() const { return any_relayed_; }

  /// Counts are kept in one array: first the slots that this rank fills, by destination, then those
  /// that it receives, by source. This gives where a rank's verdict is; its lanes follow it.
  size_t received_slot(int rank) const { return counts_from_[rank].offset / sizeof(Count); }
  size_t count_slots() const { return count_slots_; }
  std::span<const Extent> counts_to() const { return counts_to_; }
  std::span<const Extent> counts_from() const { return counts_from_; }

  /// Which block the `lane`-th lane from `source` to this rank becomes. Those of replicas follow.
  size_t block_of(int source, size_t lane) const { return block_of_[lane * ranks() + source]; }
  size_t shared_blocks() const { return block_of_.size(); }
  size_t replica_blocks() const { return lanes_to_.back().size(); }

  const Lanes& lanes() const { return lanes_; }
  std::span<const Feature> features() const { return host_features_; }
  bool any_unpooled() const { return any_unpooled_; }
  bool any_indirect() const { return any_indirect_; }
  bool any_sparse() const { return any_sparse_; }
  bool any_keys() const { return any_keys_; }
  int32_t most_slices() const { return most_slices_; }
  /// Whether the output is one matrix, unless a batch gives each feature its own number of bags.
  bool has_one_matrix() const { return has_one_matrix_; }
  /// The width of that matrix or, without one, the sum of the features' dims.
  int64_t output_dim() const {
    return any_unpooled_ && has_one_matrix_ ? lanes_.most_dim : lanes_.total_dim;
  }

 private:
  void add_feature(Feature feature, const TablePlan& placed);
  std::vector<int32_t> number_slots();
  void number_blocks();

  int rank_;
  std::vector<std::vector<NumberedLane>> lanes_to_;
  /// By rank.
  std::vector<std::vector<int>> hosts_;
  std::vector<Extent> counts_to_;
  std::vector<Extent> counts_from_;
  size_t count_slots_ = 0;
  std::vector<size_t> block_of_;
  std::vector<Feature> host_features_;
  bool any_unpooled_ = false;
  bool any_indirect_ = false;
  bool any_sparse_ = false;
  bool any_keys_ = false;
  bool any_relayed_ = false;
  bool has_one_matrix_ = true;
  int32_t most_slices_ = 1;

  Buffer<Feature> features_;
  Buffer<Lane> device_lanes_;
  Buffer<int32_t> lane_of_slot_;
  Lanes lanes_;
};

}  // namespace tbe
