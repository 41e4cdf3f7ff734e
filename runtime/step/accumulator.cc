#include "runtime/step/accumulator.h"

#include <algorithm>

namespace tbe {

void Accumulator::check_room_for(int64_t items) const {
  for (const Ticket& ticket : tickets_) items += ticket.routing()->work.items();
  if (items > INT32_MAX)
    throw InputError("one update takes fewer than 2^31 ids and bags: update with a smaller batch");
}

void Accumulator::add(Ticket ticket, std::span<const float> gradient, bool lasts,
                      const float* exchange) {
  const Routing& routing = *ticket.routing();
  const std::span blocks = routing.shared_blocks();
  // Kernels count on the alignment that `append` gives.
  const bool borrows = lasts && reinterpret_cast<uintptr_t>(gradient.data()) % 16 == 0;
  const int64_t direct =
      !borrows && std::ranges::any_of(blocks, &Block::direct) ? append(gradient) : 0;
  const int64_t exchanged = append({exchange, routing.exchange_floats});
  for (Block block : blocks) {
    borrowed_.push_back(borrows && block.direct ? gradient.data() : nullptr);
    block.vectors += std::exchange(block.direct, false) ? direct : exchanged;
    block.first_id = std::ssize(blocks_);  // until `join`, its place in the order of arrival
    blocks_.push_back(block);
  }
  tickets_.push_back(std::move(ticket));
}

// Returns where they start, which is on 16 bytes.
int64_t Accumulator::append(std::span<const float> values) {
  const size_t start = std::exchange(used_, used_ + (values.size() + 3) / 4 * 4);
  if (used_ > vectors_.size()) {
    Buffer<float> larger(device_);
    device_.copy(larger.reserve(used_), vectors_.data(), start * sizeof(float), Stream::kCompute);
    vectors_ = std::move(larger);
    grew_ = true;
  }
  device_.copy(vectors_.data() + start, values.data(), values.size_bytes(), Stream::kCompute);
  return static_cast<int64_t>(start);
}

LookupBatch Accumulator::join(const LookupBatch& no_work) {
  // A block finds its vectors by their distance from `vectors`, in whichever array they lie.
  const auto origin = reinterpret_cast<intptr_t>(vectors_.reserve(1));
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (borrowed_[i] == nullptr) continue;
    blocks_[i].vectors +=
        (reinterpret_cast<intptr_t>(borrowed_[i]) - origin) / intptr_t{sizeof(float)};
  }
  std::ranges::sort(blocks_, {},
                    [](const Block& block) { return std::pair(block.shard, block.first_id); });
  LookupBatch work = number_blocks(no_work, blocks_, nullptr, rank_);
  work.blocks = device_blocks_.send(blocks_);
  work.accumulated = true;
  return work;
}

void Accumulator::clear() {
  for (const Ticket& ticket : tickets_) ticket.routing()->idle->record(Stream::kCompute);
  borrowed_.clear();
  tickets_.clear();
  blocks_.clear();
  // It grew for a part of the round, and needs its headroom over the whole.
  if (std::exchange(grew_, false)) {
    vectors_.reset(0);
    vectors_.reserve(used_);
  }
  used_ = 0;
}

}  // namespace tbe
