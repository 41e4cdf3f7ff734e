#include "runtime/checkpoint/live_arrays.h"

namespace tbe {

RowMover::RowMover(Device& device)
    : device_(device),
      on_gpu_(device.gpu() >= 0),
      host_(device, 0, Memory::kStaging),
      packed_(device) {}

bool RowMover::in_place(const RowPlace& place) const {
  return !on_gpu_ && place.stride == place.width && place.listed == nullptr;
}

const uint32_t* RowMover::on_device(const RowPlace& place) {
  if (place.listed == nullptr || !on_gpu_) return place.listed;
  device_.upload(listed_.reserve(place.rows), place.listed, place.rows * sizeof(uint32_t));
  return listed_.data();
}

char* RowMover::room_for(const RowPlace& place) {
  return in_place(place) ? place.first : host_.reserve(place.bytes());
}

std::span<const char> RowMover::fetch(const RowPlace& place) {
  const std::span bytes(room_for(place), place.bytes());
  if (in_place(place)) return bytes;
  char* packed = on_gpu_ ? packed_.reserve(bytes.size()) : bytes.data();
  device_.copy_strided({.from = place.first,
                        .from_stride = place.stride,
                        .to = packed,
                        .to_stride = place.width,
                        .width = place.width,
                        .rows = place.rows,
                        .from_rows = on_device(place)});
  if (on_gpu_) device_.copy(bytes.data(), packed, bytes.size(), Stream::kCompute);
  device_.wait(Stream::kCompute);
  return bytes;
}

void RowMover::store(const RowPlace& place) {
  if (in_place(place)) return;
  char* packed = on_gpu_ ? packed_.reserve(place.bytes()) : host_.data();
  if (on_gpu_) device_.copy(packed, host_.data(), place.bytes(), Stream::kCompute);
  device_.copy_strided({.from = packed,
                        .from_stride = place.width,
                        .to = place.first,
                        .to_stride = place.stride,
                        .width = place.width,
                        .rows = place.rows,
                        .to_rows = on_device(place)});
  device_.wait(Stream::kCompute);
}

}  // namespace tbe
