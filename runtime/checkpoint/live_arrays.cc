#include "runtime/checkpoint/live_arrays.h"

namespace tbe {

RowMover::RowMover(Device& device)
    : device_(device),
      on_gpu_(device.gpu() >= 0),
      host_(device, 0, Memory::kStaging),
      packed_(device) {}

bool RowMover::in_place(const RowPlace& place) const {
  return !on_gpu_ && place.stride == place.width;
}

char* RowMover::room_for(const RowPlace& place) {
  return in_place(place) ? place.first : host_.reserve(place.bytes());
}

std::span<const char> RowMover::fetch(const RowPlace& place) {
  const std::span bytes(room_for(place), place.bytes());
  if (in_place(place)) return bytes;
  char* packed = on_gpu_ ? packed_.reserve(bytes.size()) : bytes.data();
  device_.copy_strided({place.first, place.stride, packed, place.width, place.width, place.rows});
  if (on_gpu_) device_.copy(bytes.data(), packed, bytes.size(), Stream::kCompute);
  device_.wait(Stream::kCompute);
  return bytes;
}

void RowMover::store(const RowPlace& place) {
  if (in_place(place)) return;
  char* packed = on_gpu_ ? packed_.reserve(place.bytes()) : host_.data();
  if (on_gpu_) device_.copy(packed, host_.data(), place.bytes(), Stream::kCompute);
  device_.copy_strided({packed, place.width, place.first, place.stride, place.width, place.rows});
  device_.wait(Stream::kCompute);
}

}  // namespace tbe
