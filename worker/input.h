// How the ranks wait for their parts of a batch.
#pragma once

#include <algorithm>

#include "data/reader.h"
#include "worker/run.h"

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

/// Thrown on every rank when the job has been told to stop, once all that it has learned is saved.
struct Stopped {};

/// The batches of a run. Whenever the ranks meet for one, they also hear of signals and commands.
struct RunInput {
  /// All three are collective. The first is a meeting without a batch.
  void meet() const;
  const Samples& next_batch(Reader& reader) const;
  void for_batches(const Dataset& dataset, int64_t batches, bool shuffles,
                   const std::function<void(const Samples&)>& use) const;

  Run& run;
  /// Raises Peers::kInterrupt if this rank has something for `handle`.
  std::function<void()> look;
  /// Collective. It may throw Stopped.
  std::function<void()> handle;
};

}  // namespace tbe
