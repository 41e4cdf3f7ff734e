// One rank's part of each batch of a dataset, read ahead on a thread of its own.
#pragma once

#include <memory>

#include "data/dataset.h"
#include "data/samples.h"
#include "data/shuffle.h"

namespace tbe {

inline int64_t batches_per_epoch(const Job& job, const Dataset& dataset) {
  return (dataset.size() + job.train.batch_size - 1) / job.train.batch_size;
}

/// Which batches to read. It starts again at the first sample as often as it takes.
struct Pass {
  int64_t batches = 0;
  /// So many of them are passed over.
  int64_t done = 0;
  /// Each epoch takes the samples in an order of its own, which the job's seed decides.
  bool shuffles = false;
};

/// A pass over a dataset. Its samples have *places*, which count on from epoch to epoch. Batches
/// hold consecutive places, and only an epoch's last may be short. Of a batch of n, rank r of W
/// trains on those from n r / W up to n (r + 1) / W.
struct Course {
  Job job;
  Dataset dataset;
  Pass pass;
  int rank = 0;
  int ranks = 1;

  int64_t first_place(int64_t batch) const;
  int64_t first_place(int64_t batch, int of_rank) const;
  Shuffle shuffle(int64_t epoch) const;
};

class Reader {
 public:
  /// The batches that a rank holds of sample shards, the one in use included.
  static constexpr int64_t kSlots = 4;

  virtual ~Reader() = default;

  /// Waits so long at most, and returns whether this rank has read its share of the next batch. A
  /// malformed row throws InputError when its batch is due or, in a shuffled pass, its window.
  /// Files that give nothing for the job's timeout throw ReadingStall.
  virtual bool await(double seconds) = 0;
  /// Collective. Waits for the next batch, which lasts until the next call of this.
  virtual const Samples& next() = 0;
};

std::unique_ptr<Reader> make_reader(const Job& job, const Dataset& dataset, const Pass& pass,
                                    const Ranks& ranks = {});

/// Each rank takes its own samples straight from sample shards.
std::unique_ptr<Reader> make_mapped_reader(const Course& course);
/// One rank reads each block of the files, and sends the samples to the ranks that train on them.
std::unique_ptr<Reader> make_block_reader(const Course& course, const Ranks& ranks);

/// How far a rank reads ahead in files other than sample shards, and the bytes that it holds for
/// that.
int64_t read_ahead_bytes(const Job& job, int ranks);
double block_reader_bytes(const Job& job, int ranks);

}  // namespace tbe
