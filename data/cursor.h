// Finds the samples of a dataset by their numbers.
#pragma once

#include <deque>

#include "data/dataset.h"
#include "data/mapped_reads.h"

namespace tbe {

/// The job must outlive it, and one thread uses it.
class Cursor {
 public:
  /// If it `jumps` between files, up to this many stay open. Linux allows a process 65,530
  /// mappings.
  static constexpr size_t kMostOpen = 1 << 15;
  Cursor(const Job& job, Dataset dataset, bool jumps, OnRead on_read);

  /// Fills `batch` with these samples, in this order. It reads them in the order of their numbers.
  void read(std::span<const int64_t> samples, Samples& batch);
  /// Throws if a file that was used since the last call has changed since it was counted.
  void check_files();

 private:
  Source& source_of(size_t file);

  const Job& job_;
  Dataset dataset_;
  bool jumps_;
  OnRead on_read_;
  Batcher batcher_;
  /// The samples to read, and where each of the batch's samples stands among them.
  std::vector<int64_t> sorted_;
  std::vector<int64_t> places_;

  struct OpenFile {
    std::unique_ptr<Source> source;
    bool is_unchecked = false;
  };
  MappedReads reads_;
  /// It is indexed by file, and so are the two lists after it.
  std::vector<OpenFile> sources_;
  std::deque<size_t> open_;
  std::vector<size_t> unchecked_;
};

}  // namespace tbe
