// The routings that tickets hold, and those that wait for a later batch.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/step/routing.h"

namespace tbe {

/// Another ticket for the same batch.
inline Ticket share(Routing& routing) {
  ++routing.tickets;
  return Ticket(&routing);
}

/// Routings that no ticket holds. Tickets keep the pool, and so the device, alive.
class RoutingPool : public std::enable_shared_from_this<RoutingPool> {
 public:
  explicit RoutingPool(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Ticket take(const Layout& layout);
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
