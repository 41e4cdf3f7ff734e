// One rank's part of each batch of a dataset, read ahead on a thread of its own.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>

#include "config/job.h"
#include "data/dataset.h"
#include "data/samples.h"

namespace tbe {

/// Batches hold consecutive samples, unless they are shuffled, and only an epoch's last may be
/// short. Of a batch of n, rank r of W takes samples [n r / W, n (r + 1) / W) and parses no others.
class Reader {
 public:
  /// Batches in memory at once, the one in use included.
  static constexpr int64_t kSlots = 4;

  struct Stall : SystemError {
    using SystemError::SystemError;
  };

  struct Options {
    /// Starts again at the first sample as often as it takes to give this many.
    int64_t batches = 0;
    int rank = 0;
    int ranks = 1;
    /// So many of them are passed over.
    int64_t done = 0;
    /// Each epoch takes the samples in an order of its own, which the job's seed decides. It needs
    /// files that can be shuffled.
    bool shuffles = false;
  };

  Reader(const Job& job, const Dataset& dataset, const Options& options);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  /// Waits so long at most, and returns whether the next batch is there. A malformed row throws
  /// InputError when its batch is due. Files that give nothing for the job's timeout throw Stall.
  bool await(double seconds);
  /// Waits for the next batch, which lasts until the next call of this.
  const Samples& next();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
  /// While the caller waits: the blocks that had been read, and when it gives up without another.
  int64_t blocks_seen_ = -1;
  std::chrono::steady_clock::time_point deadline_;
};

inline int64_t batches_per_epoch(const Job& job, const Dataset& dataset) {
  return (dataset.size() + job.train.batch_size - 1) / job.train.batch_size;
}

}  // namespace tbe
