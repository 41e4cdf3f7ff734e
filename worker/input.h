// How the ranks wait for their parts of a batch.
#pragma once

#include <algorithm>

#include "data/reader.h"
#include "runtime/comm/peers.h"

namespace tbe {

/// One meeting of the ranks. It returns whether all have their next batch, and throws on all if one
/// has bad data. A rank whose reader is slow comes all the same, so that no peer takes it for lost.
template <class Await>
bool all_have_a_batch(Peers& peers, const Job& job, const Await& await) {
  peers.agree("reading", [&] {
    if (!await(std::min(0.25, job.embeddings.runtime.timeout_seconds / 4)))
      peers.raise(Peers::kUnfinished);
  });
  return !peers.any_raised(Peers::kUnfinished);
}

}  // namespace tbe
