// Tables that are split by host send one vector for each bag across the network.
//
// Each rank outside the host has a *gateway* inside it. The host's ranks pool their *partial* sums
// for that outsider, and pass them to the gateway, which adds them up and sends the result on. A
// gradient comes to the gateway, which hands it to the others.
#pragma once

#include <span>
#include <vector>

#include "runtime/device/context.h"
#include "runtime/step/layout.h"

namespace tbe {

/// One batch's way through this rank's host.
class Relay {
 public:
  Relay(Device& device, const Layout& layout);

  /// Moves the vectors of the outsiders' blocks to the end of the exchange buffer, which has
  /// `floats` so far. It works on Stream::kPrepare.
  void arrange(const Layout& layout, std::span<Block> blocks, size_t& floats);

  /// These two are collective, and work on Stream::kCompute.
  void add_up(Context& context, float* buffer) const;
  void hand_out(Context& context, float* buffer) const;

 private:
  bool in_use_;
  /// By rank: this rank's partial sums for that gateway, and that rank's for this one.
  std::vector<Extent> for_gateway_;
  std::vector<Extent> from_member_;
  /// For each rank of the host, the gradients that have come to this gateway.
  std::vector<Extent> to_hand_out_;
  Mirror<Segment> segments_;
  Segments sums_;
};

}  // namespace tbe
