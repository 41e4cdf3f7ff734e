// Micro-batches that wait for their update. It keeps their tickets and their gradients as they
// arrived, and joins their blocks into one piece of work, so no gradient table is needed.
#pragma once

#include <span>
#include <vector>

#include "runtime/device/upload.h"
#include "runtime/step/routing.h"

namespace tbe {

class Accumulator {
 public:
  Accumulator(Device& device, int rank) : device_(device), rank_(rank) {}

  /// It is true until the first `add`.
  bool empty() const { return tickets_.empty(); }
  size_t size() const { return tickets_.size(); }

  /// Throws InputError if one update could not take so many more ids or bags.
  void check_room_for(int64_t items) const;

  /// Copies the vectors that a ticket's shared blocks point to, but for a gradient that `lasts`
  /// until `clear`.
  void add(Ticket ticket, std::span<const float> gradient, bool lasts, const float* exchange);

  /// No block of it is direct, and `vectors` stands for the exchange buffer.
  LookupBatch join(const LookupBatch& no_work);
  std::span<const Block> blocks() const { return blocks_; }
  const float* vectors() const { return vectors_.data(); }
  /// Once the update has been queued.
  void clear();

 private:
  int64_t append(std::span<const float> values);

  Device& device_;
  int rank_;
  std::vector<Ticket> tickets_;
  Buffer<float> vectors_{device_};
  size_t used_ = 0;
  bool grew_ = false;
  std::vector<Block> blocks_;
  /// By block: the caller's array that its vectors lie in, or null.
  std::vector<const float*> borrowed_;
  Upload<Block> device_blocks_{device_};
};

}  // namespace tbe
