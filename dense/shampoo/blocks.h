// How Shampoo cuts parameters into blocks, and which rank owns each.
#pragma once

#include <cstdint>
#include <vector>

#include "base/portable.h"
#include "tbe/shampoo.h"

namespace tbe::shampoo {

/// A block of a vector is one row, and has only a right factor.
struct BlockShape {
  int64_t rows = 0;
  int64_t columns = 0;
  bool of_vector = false;

  TBE_INLINE int64_t elements() const { return rows * columns; }
  TBE_INLINE int64_t left_dim() const { return of_vector ? 0 : rows; }
  /// Three floats for each element, and for each side a factor and its root.
  int64_t state_size() const {
    return 3 * elements() + 2 * (columns * columns + left_dim() * left_dim());
  }
};

struct Block {
  BlockShape shape;
  int64_t parameter = 0;
  /// The block's start within its parameter, and the distance between its rows, in floats.
  int64_t offset = 0;
  int64_t stride = 0;
  int rank = 0;
  /// The block's start within its rank's state, in floats.
  int64_t state_offset = 0;
};

/// The time of an average step, in float32 operations.
double cost_of(const BlockShape& shape, const OptimizerConfig& config);

/// Lists the blocks by parameter, and row by row within each. Only `rank` and `state_offset` depend
/// on the number of ranks.
std::vector<Block> plan_blocks(const OptimizerConfig& config,
                               const std::vector<MatrixShape>& shapes, int ranks);

int64_t first_root_step(const OptimizerConfig& config);
bool is_root_step(const OptimizerConfig& config, int64_t step);

}  // namespace tbe::shampoo
