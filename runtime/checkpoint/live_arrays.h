// The arrays of a running job, and how their rows pass between backend memory and the host.
#pragma once

#include <span>
#include <vector>

#include "runtime/checkpoint/manifest.h"
#include "runtime/step/step.h"

namespace tbe {

struct LiveArray {
  /// With this job's plan. Saving chooses the chunks.
  StoredArray shape;
  /// This rank's shard, in backend memory, and the bytes from one of its rows to the next.
  char* data = nullptr;
  int64_t stride = 0;
  /// All ranks have all of it. One saves it, and each loads it.
  bool on_every_rank = false;

  static LiveArray copied_on_all(std::string name, float* values, int64_t rows, int64_t columns) {
    return {{std::move(name), Dtype::kF32, rows, columns},
            reinterpret_cast<char*>(values),
            columns * size_of(Dtype::kF32),
            true};
  }
};

/// The rows as they lie at home, with no padding. A cache's changes must be written back first.
std::vector<LiveArray> arrays_of(Step& step);

/// Rows `first`, `first + step` and so on of this rank's shard.
struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
};

/// It copies nothing where the host may touch the rows and they have no gaps.
class RowMover {
 public:
  explicit RowMover(Context& context);

  /// The bytes last until the next call.
  std::span<const char> fetch(const LiveArray& array, RowRange rows);
  /// Where to put these rows for `store`, which must be the next call.
  char* room_for(const LiveArray& array, RowRange rows);
  void store(const LiveArray& array, RowRange rows);
  /// If so, those two may be called on many threads at once.
  bool in_place(const LiveArray& array, RowRange rows) const;

 private:
  Context& context_;
  bool on_gpu_;
  Buffer<char> host_;
  Buffer<char> packed_;
};

}  // namespace tbe
