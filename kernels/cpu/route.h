// Checks a batch and splits it into lanes: one pass to count, one to fill.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

/// One lane while it is counted or filled. Threads work on neighbouring ones.
struct alignas(64) LaneCursor {
  uint32_t* offsets = nullptr;
  uint32_t* rows = nullptr;
  /// These lie beside the rows, if the batch has weights.
  float* weights = nullptr;
  uint32_t* places = nullptr;
  /// Null unless the rows are hashes of keys.
  uint32_t* high_halves = nullptr;
  int64_t pieces = 0;
  int64_t ids = 0;
  /// The bag of the latest piece.
  int64_t bag = -1;
};

class Router {
 public:
  explicit Router(Device& device) : latest_(device) {}
  void route(ThreadPool& pool, const RouteArgs& args);

 private:
  std::vector<LaneCursor> cursors_;
  /// Each feature has its own verdict.
  std::vector<Count::Verdict> verdicts_;
  /// A hash table for each thread, which finds the latest row of the output that had an id.
  Buffer<int32_t> latest_;
};

}  // namespace tbe::cpu
