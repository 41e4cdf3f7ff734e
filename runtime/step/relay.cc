#include "runtime/step/relay.h"

namespace tbe {
namespace {

// Calls `visit` with the number of each block that this rank pools for a gateway.
template <class Visit>
void for_relayed_blocks(const Layout& layout, int gateway, const Visit& visit) {
  const std::span lanes = layout.lanes_to(layout.rank());
  for (int source = 0; source < layout.ranks(); ++source) {
    if (layout.gateway(source, layout.rank()) != gateway) continue;
    for (size_t i = 0; i < lanes.size(); ++i) {
      if (lanes[i].relayed) visit(layout.block_of(source, i));
    }
  }
}

size_t count_segments(const Layout& layout) {
  size_t count = 0;
  for_relayed_blocks(layout, layout.rank(), [&](size_t) { ++count; });
  return count;
}

}  // namespace

Relay::Relay(Device& device, const Layout& layout)
    : in_use_(layout.any_relayed()),
      for_gateway_(layout.ranks()),
      from_member_(layout.ranks()),
      to_hand_out_(layout.ranks()),
      segments_(device, count_segments(layout)) {}

// A gateway has room for the partial sums of all the host's ranks, side by side, its own first.
void Relay::arrange(const Layout& layout, std::span<Block> blocks, size_t& floats) {
  if (!in_use_) return;
  const int rank = layout.rank();
  sums_ = {.segments = segments_.device(), .terms = static_cast<int32_t>(layout.host().size())};
  for (const int gateway : layout.host()) {
    const size_t first = floats;
    for_relayed_blocks(layout, gateway, [&](size_t index) {
      Block& block = blocks[index];
      const int64_t served = std::exchange(block.vectors, floats);
      floats += lane_floats(block.pieces, block.stride);
      if (gateway != rank) return;
      segments_.host()[sums_.count++] = {block.vectors, served, block.pieces * block.stride};
      sums_.longest = std::max(sums_.longest, block.pieces * block.stride);
    });
    for_gateway_[gateway] = words(first, floats);
    if (gateway != rank) continue;
    sums_.stride = static_cast<int64_t>(floats - first);
    for (const int member : layout.host()) {
      to_hand_out_[member] = for_gateway_[rank];
      if (member == rank) continue;
      from_member_[member] = words(floats, floats + sums_.stride);
      floats += sums_.stride;
    }
  }
  segments_.upload(Stream::kPrepare);
}

void Relay::add_up(Context& context, float* buffer) const {
  if (!in_use_) return;
  context.exchange().all_to_all(ExchangeMode::kBlocking,
                                {buffer, for_gateway_, buffer, from_member_});
  Segments sums = sums_;
  sums.buffer = buffer;
  context.device().kernels().relay(sums);
}

void Relay::hand_out(Context& context, float* buffer) const {
  if (!in_use_) return;
  Segments copies = sums_;
  copies.buffer = buffer;
  copies.backward = true;
  context.device().kernels().relay(copies);
  context.exchange().all_to_all(ExchangeMode::kBlocking,
                                {buffer, to_hand_out_, buffer, for_gateway_});
}

}  // namespace tbe
