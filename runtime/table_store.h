// This rank's shards: weights, optimizer state and decay stamps.
#pragma once

#include <vector>

#include "kernels/buffer.h"
#include "runtime/clocks.h"
#include "runtime/context.h"
#include "sharding/plan.h"

namespace tbe {

class TableStore {
 public:
  /// Allocates and initializes. Every page is touched, so a lack of memory shows now.
  TableStore(Context& context, const Config& config, const Plan& plan);

  /// By table. Of a table that lives elsewhere, this rank has a shard with no rows.
  const Shard& shard(size_t table) const { return shards_[table]; }
  /// The shards, with no blocks yet.
  const Work& no_work() const { return no_work_; }
  Clocks& clocks() { return clocks_; }

 private:
  Clocks clocks_;
  /// One allocation, so that small tables are on huge pages too.
  Buffer<char> arena_;
  std::vector<Shard> shards_;
  Buffer<Shard> backend_shards_;
  Work no_work_;
};

}  // namespace tbe
