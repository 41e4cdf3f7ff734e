#include "runtime/checkpoint/live_arrays.h"

namespace tbe {

std::vector<LiveArray> arrays_of(Step& step) {
  constexpr std::array kWeightTypes = {Dtype::kF32, Dtype::kF16, Dtype::kBf16, Dtype::kU8};
  std::vector<LiveArray> arrays;
  for (size_t t = 0; t < step.config().tables.size(); ++t) {
    const TableConfig& table = step.config().tables[t];
    const Shard& shard = step.tables().shard(t);
    const RowLayout& layout = shard.layout;
    const auto add = [&](const char* part, Dtype type, int64_t columns, int64_t offset,
                         int64_t stride) {
      if (columns == 0) return;
      arrays.push_back(
          {{StoredTable{table.name}.array(part), type, table.rows, columns, step.plan().tables[t]},
           shard.rows > 0 ? shard.memory + offset : nullptr,
           stride});
    };
    const bool int8 = table.precision == Precision::kInt8;
    add("weights", kWeightTypes.at(static_cast<size_t>(table.precision)), table.dim,
        int8 ? sizeof(QuantParams) : 0, layout.weights_stride);
    add("levels", Dtype::kF32, int8 ? 2 : 0, 0, layout.weights_stride);
    add("state", Dtype::kF32, shard.state_width, layout.state_offset, layout.state_stride);
    add("stamps", Dtype::kF64, shard.stamped() ? 1 : 0, layout.stamp_offset, layout.stamp_stride);
  }
  return arrays;
}

RowMover::RowMover(Context& context)
    : context_(context),
      on_gpu_(context.backend().gpu() >= 0),
      host_(context.backend(), 0, Memory::kStaging),
      packed_(context.backend()) {}

bool RowMover::in_place(const LiveArray& array, RowRange rows) const {
  return !on_gpu_ && array.stride * rows.step == array.shape.row_bytes();
}

char* RowMover::room_for(const LiveArray& array, RowRange rows) {
  return in_place(array, rows) ? array.data + rows.first * array.stride
                               : host_.reserve(rows.count * array.shape.row_bytes());
}

std::span<const char> RowMover::fetch(const LiveArray& array, RowRange rows) {
  const int64_t width = array.shape.row_bytes();
  const std::span bytes(room_for(array, rows), rows.count * width);
  if (in_place(array, rows)) return bytes;
  char* packed = on_gpu_ ? packed_.reserve(bytes.size()) : bytes.data();
  context_.backend().copy_strided({array.data + rows.first * array.stride, array.stride * rows.step,
                                   packed, width, width, rows.count});
  if (on_gpu_) context_.backend().copy(bytes.data(), packed, bytes.size(), Stream::kCompute);
  context_.wait(Stream::kCompute);
  return bytes;
}

void RowMover::store(const LiveArray& array, RowRange rows) {
  if (in_place(array, rows)) return;
  const int64_t width = array.shape.row_bytes();
  char* packed = on_gpu_ ? packed_.reserve(rows.count * width) : host_.data();
  if (on_gpu_) context_.backend().copy(packed, host_.data(), rows.count * width, Stream::kCompute);
  context_.backend().copy_strided({packed, width, array.data + rows.first * array.stride,
                                   array.stride * rows.step, width, rows.count});
  context_.wait(Stream::kCompute);
}

}  // namespace tbe
