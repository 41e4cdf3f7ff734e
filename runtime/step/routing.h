// What a ticket carries: where one batch's ids went, and where its vectors will lie.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/step/relay.h"
#include "tbe/embeddings.h"

namespace tbe {

class RoutingPool;
class TableStore;

/// Gives each block its first piece and id, and returns the work of their copies `on_device`.
LookupBatch number_blocks(const LookupBatch& no_work, std::span<Block> blocks,
                          const Block* on_device, int rank);

struct Routing {
  Routing(Device& its_device, const Layout& layout);

  /// Before routing: takes each feature's number of bags, and whether the batch has named them.
  void set_bags(const Layout& layout, std::span<const int64_t> bag_counts, bool named);
  /// Makes room for a batch of so many ids, and returns all of its arguments but the batch itself.
  RouteArgs make_room(const Layout& layout, int64_t ids, bool deduplicates);
  /// From the counts of all ranks, in host memory: finds every extent, makes room for the ids that
  /// will arrive, and writes the host side of the mirrors.
  void arrange(const Layout& layout, const Count* counts, const TableStore& tables,
               std::span<const int32_t> feature_requires_grad);

  /// For an output that is one matrix. A row of it is a sample or, without pooling, an id.
  int64_t output_rows() const { return feature_starts.size() > 0 ? own_ids : most_bags; }
  /// The blocks of `shared_work`, in host memory.
  std::span<const Block> shared_blocks() const {
    return {blocks.host(), static_cast<size_t>(shared_work.block_count)};
  }

  Device& device;
  /// Which `prepare` made it, which is the same on all ranks.
  int64_t serial = 0;
  /// `Engine::changes` at its latest prepare or forward.
  int64_t seen_changes = 0;
  /// These describe this rank's own batch. `most_rows` is of the feature with most output rows.
  int64_t own_ids = 0;
  int64_t output_floats = 0;
  int64_t bag_count = 0;
  int64_t most_bags = 0;
  int64_t most_rows = 0;
  bool weighted = false;
  /// Its output is a matrix for each feature, one after another.
  bool by_feature = false;
  Mirror<FeatureBatch> features;
  Bags bags;
  /// All blocks, and then the same in two parts: the blocks that all ranks send to this rank's
  /// shards, and those that stay with its replicas.
  LookupBatch work;
  LookupBatch shared_work;
  LookupBatch replica_work;

  /// The lanes that this rank sends, and those it receives.
  Buffer<uint32_t> outbox{device};
  Buffer<uint32_t> inbox{device};
  size_t outbox_words = 0;
  size_t inbox_words = 0;
  std::vector<Extent> ids_to;
  std::vector<Extent> ids_from;

  /// The exchange buffer holds the vectors of this rank's bags, by owner, and then the vectors of
  /// other ranks' bags, by source. Forward sends the second kind, and backward the first. The
  /// relay's partial sums come last.
  std::vector<Extent> own_vectors;
  std::vector<Extent> served_vectors;
  size_t exchange_floats = 0;
  Relay relay;

  Buffer<PieceList> lists{device};
  Buffer<Piece> pieces{device};
  Buffer<Link> links{device};
  Buffer<float> scales{device};
  Buffer<uint32_t> places{device};
  Mirror<int64_t> feature_starts;
  Buffer<int32_t> weights_flag{device, 1};
  /// 0, 1, 2 and so on: the offsets of a block in which every id is a piece.
  Buffer<uint32_t> counting{device};
  /// For the blocks of key tables: where the keys were found.
  Buffer<uint32_t> slots{device};
  Mirror<Block> blocks;
  Mirror<int64_t> lane_vectors;
  /// For the gradients of a batch's weights.
  Mirror<LaneOrder> lane_orders;
  int64_t most_ordered = 0;

  /// When `prepare` has finished with it, and when the latest forward or backward has.
  std::unique_ptr<Event> ready = device.make_event();
  std::unique_ptr<Event> idle = device.make_event();

  /// The tickets that hold it, and while there are any, the pool that it returns to.
  std::atomic<int> tickets = 0;
  std::shared_ptr<RoutingPool> home;

 private:
  void place_outputs(const Layout& layout);
  void make_room_for_slots(std::span<Block> all);
  void arrange_sent(const Layout& layout, const Count* counts,
                    std::span<const int32_t> feature_requires_grad);
  void arrange_received(const Layout& layout, const Count* counts);
  Block block_at(const Layout& layout, const Layout::NumberedLane& lane, Count::Lane count,
                 bool has_weights, size_t word) const;
};

}  // namespace tbe
