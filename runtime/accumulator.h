// Micro-batches that wait for their update. It keeps their tickets and their gradients as they
// arrived, and joins their blocks into one piece of work, so no gradient table is needed.
#pragma once

#include <span>
#include <vector>

#include "runtime/routing.h"

namespace tbe {

class Accumulator {
 public:
  explicit Accumulator(Context& context);

  /// Before the first `keep`.
  bool empty() const { return tickets_.empty(); }
  size_t size() const { return tickets_.size(); }

  /// Throws InputError if one update could not take this too.
  void check_room_for(const Work& work) const;

  /// Copies the vectors that a routing's blocks point to. Its ticket must last until `clear`.
  void add(const Routing& routing, std::span<const float> gradient, const float* exchange);
  void keep(Ticket ticket) { tickets_.push_back(std::move(ticket)); }

  /// No block of it is direct, and `vectors` stands for the exchange buffer.
  Work join(const Work& no_work);
  const float* vectors() const { return vectors_.data(); }
  /// Once the update has been queued.
  void clear();

 private:
  int64_t append(std::span<const float> values);

  Context& context_;
  std::vector<Ticket> tickets_;
  Buffer<float> vectors_;
  size_t used_ = 0;
  bool grew_ = false;
  std::vector<Block> blocks_;
  Buffer<Block> staged_blocks_;
  Buffer<Block> backend_blocks_;
  std::unique_ptr<Event> uploaded_;
};

}  // namespace tbe
