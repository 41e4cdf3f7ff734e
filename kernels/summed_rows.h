// An update in two stages, for shards that need something of other ranks in between. The first
// stage sums each row's gradients into a *slot*. Then replicas add up their slots, or the slices of
// a table exchange their sums over each row. The second stage updates the rows from the slots.
#pragma once

#include <cstdint>

#include "kernels/views.h"

namespace tbe {

/// A few numbers for each slot, of which every slice of the columns has its share.
struct Shares {
  /// Those of the first slice. If it is null, the shard has whole rows or needs no such numbers.
  float* values = nullptr;
  /// The floats from one slice's share to the next.
  int64_t stride = 0;
  int32_t slices = 0;
  int32_t own = 0;

  TBE_INLINE float& own_share(int64_t index) const { return values[own * stride + index]; }
  /// All slices add in the same order, and so get the same bits.
  TBE_INLINE float total(int64_t index) const {
    float sum = 0;
    for (int32_t slice = 0; slice < slices; ++slice) sum += values[slice * stride + index];
    return sum;
  }
};

struct SummedRows {
  /// At 0, the shard is updated in one stage.
  int64_t slots = 0;
  /// By slot: the shard's `dim` floats, and a mark that is 0 while the slot is empty.
  float* gradients = nullptr;
  float* marks = nullptr;
  /// The row of each slot. If it is null, there is a slot for each row. Otherwise there is one for
  /// each id, and ranks that have the same ids and `parts` give a row the same slot.
  uint32_t* rows = nullptr;
  /// The `first_id` of the shard's first block.
  int64_t first_id = 0;
  /// The tasks among which a CPU divides the first stage, if there is a slot for each id.
  uint32_t parts = 1;
  /// The first stage adds to what the slots hold.
  bool accumulates = false;
  /// The sums of the optimizer's rule, and the squared norm that `max_norm` limits.
  Shares sums{};
  Shares squares{};

  TBE_INLINE uint32_t row_of(int64_t slot) const {
    return rows == nullptr ? static_cast<uint32_t>(slot) : rows[slot];
  }
};

/// The first two passes write this slice's share, and change no row.
enum class RowPass { kSums, kSquares, kUpdate };

struct SummedBatch {
  /// It has no blocks, and its `summed` is set.
  LookupBatch work;
  int64_t most_slots = 0;
};

TBE_INLINE bool takes_part(const SummedRows& summed, RowPass pass) {
  if (pass == RowPass::kUpdate) return summed.slots > 0;
  return (pass == RowPass::kSums ? summed.sums : summed.squares).values != nullptr;
}

}  // namespace tbe
