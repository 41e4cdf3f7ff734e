#include "worker/feed.h"

#include <algorithm>

namespace tbe {

Feed::Feed(Device& device, size_t slots) : device_(device), staging_(device, 0, Memory::kStaging) {
  slots_.reserve(slots);
  while (slots_.size() < slots) slots_.push_back({Buffer<char>(device), device.make_event()});
}

Feed::Inputs Feed::upload(const Samples& samples, size_t slot) {
  slots_[slot].idle->wait_on(Stream::kPrepare);

  const size_t bytes =
      (samples.indices.size() + samples.offsets.size()) * sizeof(int64_t) +
      (samples.dense.size() + samples.labels.size() + samples.weights.size() + 1) * sizeof(float);
  char* staging = staging_.reserve(bytes);
  char* memory = slots_[slot].memory.reserve(bytes);
  size_t used = 0;
  const auto pack = [&]<class T>(const std::vector<T>& values) {
    std::ranges::copy(values, reinterpret_cast<T*>(staging + used));
    const std::span packed(reinterpret_cast<const T*>(memory + used), values.size());
    used += packed.size_bytes();
    return packed;
  };
  // The floats come first, so that their addresses repeat from batch to batch, as graphs need.
  Inputs inputs{
      .batch = {}, .dense = pack(samples.dense).data(), .labels = pack(samples.labels).data()};
  if (!samples.weights.empty()) inputs.weights = pack(samples.weights).data();
  used += used % sizeof(int64_t);
  inputs.batch = {pack(samples.indices), pack(samples.offsets)};
  device_.copy(memory, staging, bytes, Stream::kPrepare);
  return inputs;
}

}  // namespace tbe
