// Reads a checkpoint's arrays into those of a job with any other plan. Each chunk is read once, by
// a rank that needs some of its rows, which sends the others theirs.
#pragma once

#include <vector>

#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// Collective. The manifest has each of the arrays, in the same shape. Without `stores`, it reads
/// and checks the same chunks on the same ranks, and changes nothing.
void read_arrays(Context& context, const Checkpoint& checkpoint,
                 const std::vector<LiveArray>& arrays, bool stores);

}  // namespace tbe
