// The tables and the synthetic batches that a benchmark runs on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

/// One feature for each table.
struct Shape {
  std::string name;
  /// By table.
  std::vector<int64_t> rows;
  std::vector<int64_t> bags;
  /// The tables take these in turn.
  std::vector<int64_t> dims;
  /// Over all ranks.
  int64_t batch = 0;
  /// The exponent of the ids' Zipf law. At 0 they are uniform.
  double zipf = 0;
  /// The chance that an id is the one that stood in its place in the batch before.
  double reuse = 0;
  /// Sums its bags. If not, it has an output row for each id.
  bool pooled = true;

  int64_t dim(size_t table) const { return dims[table % dims.size()]; }
  int64_t ids_per_step() const;
};

/// uniform, skewed, kaggle and mlperf (docs/performance.md).
std::vector<Shape> named_shapes();
/// 8.6 GB of tables and a million ids without pooling, for GPUs.
Shape sequence_shape();

struct IdBatch {
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;
};

/// Samples [begin, end) of batch number `step`. They depend on nothing else.
IdBatch make_batch(const Shape& shape, int64_t step, int64_t begin, int64_t end);

/// By table: the rows that a whole batch names, each counted once.
std::vector<int64_t> distinct_rows(const Shape& shape, int64_t step);

}  // namespace tbe
