#include "runtime/accumulator.h"

#include <algorithm>

namespace tbe {

Accumulator::Accumulator(Context& context)
    : context_(context),
      vectors_(context.backend()),
      staged_blocks_(context.backend(), 0, Memory::kStaging),
      backend_blocks_(context.backend()),
      uploaded_(context.backend().make_event()) {}

void Accumulator::check_room_for(const Work& work) const {
  int64_t items = std::max(work.ids, work.pieces);
  for (const Ticket& ticket : tickets_)
    items += std::max(ticket.routing()->work.ids, ticket.routing()->work.pieces);
  if (items > INT32_MAX)
    throw InputError("one update takes fewer than 2^31 ids and bags: update with a smaller batch");
}

void Accumulator::add(const Routing& routing, std::span<const float> gradient,
                      const float* exchange) {
  const std::span blocks(routing.blocks.host(), routing.blocks.size());
  const int64_t direct = std::ranges::any_of(blocks, &Block::direct) ? append(gradient) : 0;
  const int64_t exchanged = append({exchange, routing.exchange_floats});
  for (Block block : blocks) {
    block.vectors += std::exchange(block.direct, false) ? direct : exchanged;
    block.first_id = std::ssize(blocks_);  // until `join`, its place in the order of arrival
    blocks_.push_back(block);
  }
}

// Returns where they start, which is on 16 bytes.
int64_t Accumulator::append(std::span<const float> values) {
  Backend& backend = context_.backend();
  const size_t start = std::exchange(used_, used_ + (values.size() + 3) / 4 * 4);
  if (used_ > vectors_.size()) {
    Buffer<float> larger(backend);
    backend.copy(larger.reserve(used_), vectors_.data(), start * sizeof(float), Stream::kCompute);
    vectors_ = std::move(larger);
    grew_ = true;
  }
  backend.copy(vectors_.data() + start, values.data(), values.size_bytes(), Stream::kCompute);
  return static_cast<int64_t>(start);
}

Work Accumulator::join(const Work& no_work) {
  std::ranges::sort(blocks_, {},
                    [](const Block& block) { return std::pair(block.shard, block.first_id); });
  Work work =
      number_blocks(no_work, blocks_, backend_blocks_.reserve(blocks_.size()), context_.rank());
  work.accumulated = true;
  // The blocks of the update before must have left.
  uploaded_->hold(Stream::kPrepare);
  context_.wait(Stream::kPrepare);
  std::ranges::copy(blocks_, staged_blocks_.reserve(blocks_.size()));
  context_.backend().copy(backend_blocks_.data(), staged_blocks_.data(),
                          blocks_.size() * sizeof(Block), Stream::kCompute);
  uploaded_->record(Stream::kCompute);
  return work;
}

void Accumulator::clear() {
  for (const Ticket& ticket : tickets_) ticket.routing()->idle->record(Stream::kCompute);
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
