// From the cells of records to a batch.
#pragma once

#include <cstdint>
#include <vector>

#include "config/job.h"
#include "data/columns.h"
#include "data/records.h"

namespace tbe {

/// One rank's part of a batch, in host memory.
struct Samples {
  /// Of all ranks together.
  int64_t global_count = 0;
  /// As tbe::Batch lays them out.
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
  /// [sample, dense column]
  std::vector<float> dense;
  std::vector<float> labels;

  int64_t count() const { return std::ssize(labels); }
  /// Fills `part` with samples [begin, end). This must have at least one.
  void copy_part(int64_t begin, int64_t end, Samples& part) const;
};

class Parser {
 public:
  explicit Parser(const Job& job);

  /// `begin`, then `add` exactly `count` times, then `finish`.
  void begin(int64_t count, Samples& samples);
  /// Throws InputError with the file, line and column of a malformed cell.
  void add(Records& records, const Columns& columns, Samples& samples);
  void finish(Samples& samples);

 private:
  struct Feature {
    const TableConfig* table;
    /// The batch's ids so far.
    std::vector<int64_t> ids;
  };

  std::vector<Feature> features_;
  bool check_range_;
  int64_t count_ = 0;
};

}  // namespace tbe
