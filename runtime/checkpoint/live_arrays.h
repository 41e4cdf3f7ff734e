// The arrays of a running job, and how their rows pass between device memory and the host.
#pragma once

#include <span>

#include "kernels/buffer.h"
#include "runtime/checkpoint/manifest.h"

namespace tbe {

struct LiveArray {
  /// The shape has this job's plan. Saving chooses the chunks.
  StoredArray shape;
  /// This rank's shard, in device memory, and the bytes from one of its rows to the next.
  char* data = nullptr;
  int64_t stride = 0;

  /// All of the `ranks` hold the same values. One of them saves the array, and each loads it.
  static LiveArray replicated(std::string name, float* values, int64_t rows, int64_t columns,
                              int ranks) {
    return {{std::move(name), Dtype::kF32, TablePlan::replicated(rows, columns, ranks)},
            reinterpret_cast<char*>(values),
            columns * size_of(Dtype::kF32)};
  }
};

/// Its slices are rows of this rank's shard. It copies nothing where the host may touch the rows
/// and they have no gaps.
class RowMover {
 public:
  explicit RowMover(Device& device);

  /// The bytes last until the next call.
  std::span<const char> fetch(const LiveArray& array, Slice rows);
  /// Where to put these rows for `store`, which must be the next call.
  char* room_for(const LiveArray& array, Slice rows);
  void store(const LiveArray& array, Slice rows);
  /// If so, those two may be called on many threads at once.
  bool in_place(const LiveArray& array, Slice rows) const;

 private:
  Device& device_;
  bool on_gpu_;
  Buffer<char> host_;
  Buffer<char> packed_;
};

}  // namespace tbe
