// What a ticket carries: where one batch's ids went, and where its vectors will lie.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/buffer.h"
#include "runtime/step/layout.h"
#include "tbe/embeddings.h"

namespace tbe {

class RoutingPool;

/// Gives each block its first piece and id, and returns the work of their copies `in_backend`.
LookupBatch number_blocks(const LookupBatch& no_work, std::span<Block> blocks,
                          const Block* on_device, int rank);

struct Routing {
  Routing(Device& its_device, const Layout& layout, int ranks);

  /// Before routing: takes each feature's number of bags.
  void set_bags(const Layout& layout, std::span<const int64_t> bag_counts);
  /// From the counts of all ranks, in host memory: finds every extent, makes room for the ids that
  /// will arrive, and writes the host side of the mirrors.
  void arrange(int rank, const Layout& layout, const Count* counts, const LookupBatch& no_work,
               std::span<const int32_t> feature_requires_grad);

  /// For an output that is one matrix. A row of it is a sample or, without pooling, an id.
  int64_t output_rows() const { return feature_starts.size() > 0 ? own_ids : bags.most; }

  Device& device;
  /// Which `prepare` made it, which is the same on all ranks.
  int64_t serial = 0;
  /// `Engine::changes` at its latest prepare or forward.
  int64_t seen_changes = 0;
  /// These describe this rank's own batch. `most_rows` is of the feature with most output rows.
  int64_t own_ids = 0;
  int64_t output_floats = 0;
  int64_t most_rows = 0;
  bool weighted = false;
  Mirror<FeatureBatch> features;
  Bags bags;
  LookupBatch work;

  /// The lanes that this rank sends, and those it receives.
  Buffer<uint32_t> outbox{device};
  Buffer<uint32_t> inbox{device};
  size_t outbox_words = 0;
  size_t inbox_words = 0;
  std::vector<Extent> ids_to;
  std::vector<Extent> ids_from;

  /// The exchange buffer holds the vectors of this rank's bags, by owner, and then the vectors of
  /// other ranks' bags, by source. Forward sends the second kind, and backward the first.
  std::vector<Extent> own_vectors;
  std::vector<Extent> served_vectors;
  size_t exchange_floats = 0;

  Buffer<int32_t> piece_map{device};
  Buffer<Link> links{device};
  Buffer<float> scales{device};
  Buffer<uint32_t> places{device};
  Mirror<int64_t> feature_starts;
  Buffer<int32_t> weights_flag{device, 1};
  /// 0, 1, 2 and so on: the offsets of a block in which every id is a piece.
  Buffer<uint32_t> counting{device};
  Mirror<Block> blocks;
  Mirror<int64_t> lane_vectors;
  /// For the vectors of a batch without pooling, or for the gradients of a batch's weights.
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
  void arrange_sent(const Layout& layout, const Count* counts,
                    std::span<const int32_t> feature_requires_grad);
  void arrange_received(const Layout& layout, int rank, const Count* counts);
};

/// Another ticket for the same batch.
inline Ticket share(Routing& routing) {
  ++routing.tickets;
  return Ticket(&routing);
}

/// Routings that no ticket holds. Tickets keep the pool, and so the device, alive.
class RoutingPool : public std::enable_shared_from_this<RoutingPool> {
 public:
  explicit RoutingPool(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Ticket take(const Layout& layout, int ranks);
  /// Counts a routing, which has its serial, among the holders of cache lines until it is put back.
  Pins pin(const Routing& routing);
  /// So many tickets wait for one update, and will again.
  void expect_waiting(size_t tickets);
  void put_back(std::unique_ptr<Routing> routing) noexcept;

 private:
  /// More than a pipeline needs. Any beyond these and an accumulation's give their memory back, and
  /// so do those that have lain unused for `kPatience` times as many batches.
  static constexpr size_t kKept = 16;
  static constexpr size_t kPatience = 16;

  std::shared_ptr<Device> device_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Routing>> spare_ = std::vector<std::unique_ptr<Routing>>(kKept);
  size_t spare_count_ = 0;
  size_t fewest_spare_ = 0;
  size_t taken_ = 0;
  /// The serial of each holder's ticket, or 0.
  std::array<int64_t, Pins::kHolders> holders_{};
};

}  // namespace tbe
