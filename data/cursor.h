// Finds the samples of a dataset by their numbers.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "data/dataset.h"
#include "data/mapped_reads.h"
#include "data/shards.h"

namespace tbe {

/// In text, it is fastest when the numbers rise. The job must outlive it, and one thread uses it.
class Cursor {
 public:
  /// If it `jumps`, shards stay mapped once they have been used, up to this many. Linux allows a
  /// process 65,530 mappings.
  static constexpr size_t kMostMapped = 1 << 15;
  Cursor(const Job& job, Dataset dataset, bool jumps, std::function<void()> on_read);

  void add_to(Batcher& batcher, int64_t sample);
  /// For shards. Each column of a sample that lies anywhere is a cache miss, and so those overlap.
  void prefetch(int64_t next, int64_t after_next);
  /// Throws InputError if a shard that was used since the last call has changed since it was
  /// counted. Text is checked as it is read.
  void check_shards();

 private:
  const DataFile& file_of(int64_t sample) const;
  Records& record_of(const DataFile& file, int64_t sample);
  const SampleShard& shard_of(const DataFile& file);

  const Job& job_;
  Dataset dataset_;
  bool jumps_;
  std::function<void()> on_read_;
  const DataFile* file_ = nullptr;
  std::optional<Records> records_;
  /// The sample that `records_` gives next.
  int64_t next_ = 0;

  struct Mapping {
    std::unique_ptr<SampleShard> shard;
    bool is_unchecked = false;
  };
  MappedReads reads_;
  /// By file. The two lists hold positions in it.
  std::vector<Mapping> mappings_;
  std::deque<size_t> mapped_;
  std::vector<size_t> unchecked_;
};

}  // namespace tbe
