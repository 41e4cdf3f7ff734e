#include "runtime/checkpoint/live_arrays.h"

namespace tbe {

RowMover::RowMover(Device& device)
    : device_(device),
      on_gpu_(device.gpu() >= 0),
      host_(device, 0, Memory::kStaging),
      packed_(device) {}

bool RowMover::in_place(const LiveArray& array, Slice rows) const {
  return !on_gpu_ && array.stride * rows.step == array.shape.row_bytes();
}

char* RowMover::room_for(const LiveArray& array, Slice rows) {
  return in_place(array, rows) ? array.data + rows.first * array.stride
                               : host_.reserve(rows.count * array.shape.row_bytes());
}

std::span<const char> RowMover::fetch(const LiveArray& array, Slice rows) {
  const int64_t width = array.shape.row_bytes();
  const std::span bytes(room_for(array, rows), rows.count * width);
  if (in_place(array, rows)) return bytes;
  char* packed = on_gpu_ ? packed_.reserve(bytes.size()) : bytes.data();
  device_.copy_strided({array.data + rows.first * array.stride, array.stride * rows.step, packed,
                        width, width, rows.count});
  if (on_gpu_) device_.copy(bytes.data(), packed, bytes.size(), Stream::kCompute);
  device_.wait(Stream::kCompute);
  return bytes;
}

void RowMover::store(const LiveArray& array, Slice rows) {
  if (in_place(array, rows)) return;
  const int64_t width = array.shape.row_bytes();
  char* packed = on_gpu_ ? packed_.reserve(rows.count * width) : host_.data();
  if (on_gpu_) device_.copy(packed, host_.data(), rows.count * width, Stream::kCompute);
  device_.copy_strided({packed, width, array.data + rows.first * array.stride,
                        array.stride * rows.step, width, rows.count});
  device_.wait(Stream::kCompute);
}

}  // namespace tbe
