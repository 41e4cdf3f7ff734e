// Finds the samples of a dataset by their numbers.
#pragma once

#include <deque>

#include "data/dataset.h"

namespace tbe {

/// The job and the dataset must outlive it, and one thread uses it.
class Cursor {
 public:
  /// A run of this many samples stays in the processor's cache.
  static constexpr int64_t kLongestRun = 1024;
  /// If it `jumps` between files, up to this many stay open. Linux allows a process 65,530
  /// mappings.
  static constexpr size_t kMostOpen = 1 << 15;
  Cursor(const Job& job, const Dataset& dataset, bool jumps, OnRead on_read);

  /// Adds these samples, whose numbers rise. If one is bad, it throws InputError, and `inputs`
  /// keeps whole samples from before that one. If a file has changed since it was counted, it keeps
  /// none.
  void add_to(Inputs& inputs, std::span<const int64_t> samples);

 private:
  Source& source_of(size_t file);

  const Job& job_;
  const Dataset& dataset_;
  bool jumps_;
  OnRead on_read_;
  std::vector<int64_t> in_files_;
  /// It is indexed by file, and so are the two lists after it.
  std::vector<std::unique_ptr<Source>> sources_;
  std::deque<size_t> open_;
  std::vector<size_t> unchecked_;
};

}  // namespace tbe
