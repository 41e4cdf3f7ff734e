// Brings the uses of each row together.
#pragma once

#include <cstdint>

#include "kernels/buffer.h"
#include "kernels/cuda/api.h"

namespace tbe::cuda {

struct alignas(16) PieceGradient {
  const float* values;
  float scale;
};

/// A *use* is an id of a piece, and a *run* is all uses of one row. Uses are sorted by shard, row
/// and piece, so those at the places of a block's ids are of that block's shard.
struct SortedUses {
  /// For each use: its row plus the shard's `rows_before`, and its piece. Padding that sorts last
  /// fills them up to `count`, which is more than the uses.
  const uint32_t* keys;
  const uint32_t* pieces;
  uint32_t count;
  /// Where there are weights, every id counts as a piece.
  const PieceGradient* gradients;
};

class Sorter {
 public:
  explicit Sorter(Device& device) : words_(device), gradients_(device), scratch_(device) {}

  void reserve(const Queue& queue, const LookupBatch& work);
  /// Needs `reserve` for this work. The result lasts until the next call of either.
  SortedUses sort(const Queue& queue, const LookupBatch& work, const float* gradient,
                  const float* exchange);

 private:
  Buffer<uint32_t> words_;
  Buffer<PieceGradient> gradients_;
  Buffer<char> scratch_;
};

}  // namespace tbe::cuda
