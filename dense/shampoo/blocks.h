// How Shampoo cuts parameters into blocks, and which rank looks after each.
#pragma once

#include <cstdint>
#include <vector>

#include "base/portable.h"
#include "tbe/shampoo.h"

namespace tbe::shampoo {

/// A piece of a vector is one row, and has only a right factor.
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
  /// Floats from the parameter's first to the block's, and from one of its rows to the next.
  int64_t offset = 0;
  int64_t stride = 0;
  int rank = 0;
  /// Into that rank's state.
  int64_t state_offset = 0;
};

/// The time of an average step, in float32 operations.
double cost_of(const BlockShape& shape, const OptimizerConfig& config);

/// By parameter, and within one row by row. Only `rank` and `state_offset` depend on the ranks.
std::vector<Block> plan_blocks(const OptimizerConfig& config,
                               const std::vector<MatrixShape>& shapes, int ranks);

int64_t first_root_step(const OptimizerConfig& config);
bool is_root_step(const OptimizerConfig& config, int64_t step);

}  // namespace tbe::shampoo
