// The arrays of a running job, and how their rows pass between device memory and the host.
#pragma once

#include <functional>
#include <span>

#include "kernels/buffer.h"
#include "runtime/checkpoint/manifest.h"

namespace tbe {

/// Some bytes of each of some rows, in device memory.
struct RowPlace {
  char* first = nullptr;
  int64_t stride = 0;
  int64_t width = 0;
  int64_t rows = 0;
  /// If not null, it lists which rows they are, in host memory.
  const uint32_t* listed = nullptr;

  int64_t bytes() const { return rows * width; }
};

class RowMover;

struct LiveArray {
  /// The shape has this job's plan. Saving chooses the chunks.
  StoredArray shape;
  /// This rank's shard, in device memory, and the bytes from one of its rows to the next.
  char* data = nullptr;
  int64_t stride = 0;
  /// If set, a save takes the rows from this instead. They last until its next call.
  std::function<std::span<const char>(RowMover&, Slice rows)> fetch{};

  /// Both count within this rank's shard.
  RowPlace place_of(Slice rows, Slice columns) const {
    const int64_t size = size_of(shape.type);
    return {data + rows.first * stride + columns.first * size, stride * rows.step,
            columns.count * size, rows.count};
  }

  /// All of the `ranks` hold the same values. One of them saves the array, and each loads it.
  static LiveArray replicated(std::string name, float* values, int64_t rows, int64_t columns,
                              int ranks) {
    return {{std::move(name), Dtype::kF32, TablePlan::replicated(rows, columns, ranks)},
            reinterpret_cast<char*>(values),
            columns * size_of(Dtype::kF32)};
  }
};

/// It copies nothing where the host may touch the rows
/// and they have no gaps.
class RowMover {
 public:
  explicit RowMover(Device& device);

  /// The bytes last until the next call.
  std::span<const char> fetch(const RowPlace& place);
  /// Where to put these rows for `store`, which must be the next call.
  char* room_for(const RowPlace& place);
  void store(const RowPlace& place);
  /// If so, those two may be called on many threads at once.
  bool in_place(const RowPlace& place) const;

 private:
  const uint32_t* on_device(const RowPlace& place);

  Device& device_;
  bool on_gpu_;
  Buffer<char> host_;
  Buffer<char> packed_;
  Buffer<uint32_t> listed_{device_};
};

}  // namespace tbe
