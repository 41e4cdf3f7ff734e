// Brings the uses of each row together.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd.h"

namespace tbe::cpu {

struct SortedUses {
  const Use* uses;
  /// UpdateTask describes these fields.
  const Use* runs;
  int64_t run_count;
};

/// Sorts `count` uses, at least one and given in the order of their pieces, by row and then piece.
/// All rows are below `rows`. The results lie in `uses` and `spare`, which are equally long.
SortedUses sort_uses(Use* uses, Use* spare, int64_t count, int64_t rows);

}  // namespace tbe::cpu
