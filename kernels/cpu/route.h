// Checks a batch and splits it into lanes: one pass to count, one to fill.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace tbe::cpu {

/// One lane while it is counted or filled. Threads work on neighbouring ones.
struct alignas(64) LaneCursor {
  uint32_t* offsets = nullptr;
  uint32_t* rows = nullptr;
  /// These lie beside the rows, if the batch needs them.
  float* weights = nullptr;
  uint32_t* places = nullptr;
  int64_t pieces = 0;
  int64_t ids = 0;
  /// The sample of the latest piece.
  int64_t sample = -1;
};

class Router {
 public:
  void route(ThreadPool& pool, const RouteArgs& args);

 private:
  std::vector<LaneCursor> cursors_;
  /// Each feature has its own verdict.
  std::vector<Count::Verdict> verdicts_;
};

}  // namespace tbe::cpu
