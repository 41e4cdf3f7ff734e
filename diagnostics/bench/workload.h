// The tables and the synthetic batches that a benchmark runs on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

/// A workload in which each table has one feature.
struct Shape {
  std::string name;
  /// Each table's number of rows, and its bag size.
  std::vector<int64_t> rows;
  std::vector<int64_t> bags;
  /// The tables cycle through these dims.
  std::vector<int64_t> dims;
  /// The samples in a batch, over all ranks.
  int64_t batch = 0;
  /// The exponent of the ids' Zipf law. At 0 they are uniform.
  double zipf = 0;
  /// The chance that an id is the one that stood in its place in the batch before.
  double reuse = 0;
  /// If true, bags are summed. Otherwise the output has a row for each id.
  bool pooled = true;

  int64_t dim(size_t table) const { return dims[table % dims.size()]; }
  int64_t ids_per_step() const;
};

/// The shapes uniform, skewed, kaggle and mlperf (docs/performance.md).
std::vector<Shape> named_shapes();
/// A shape for GPUs, with 8.6 GB of tables and a million ids without pooling.
Shape sequence_shape();

struct IdBatch {
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
};

/// Samples [begin, end) of batch number `step`. They depend on nothing else.
IdBatch make_batch(const Shape& shape, int64_t step, int64_t begin, int64_t end);

/// The number of distinct rows that a whole batch uses in each table.
std::vector<int64_t> distinct_rows(const Shape& shape, int64_t step);

}  // namespace tbe
