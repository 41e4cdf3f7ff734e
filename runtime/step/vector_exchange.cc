#include "runtime/step/vector_exchange.h"

#include <algorithm>

namespace tbe {

VectorExchange::VectorExchange(Context& context, Precision precision)
    : context_(context),
      precision_(precision),
      halves_to_(context.ranks()),
      halves_from_(context.ranks()) {}

float* VectorExchange::reserve(const Routing& routing) {
  if (precision_ != Precision::kFp32) halves_.reserve(routing.exchange_floats);
  return floats_.reserve(routing.exchange_floats);
}

void VectorExchange::send(const Routing& routing, Way way, ExchangeMode exchange_mode,
                          const std::optional<AllToAll>& rider) {
  if (way == Way::kOutputs) routing.relay.add_up(context_, data());
  const std::span to(way == Way::kOutputs ? routing.served_vectors : routing.own_vectors);
  const std::span from(way == Way::kOutputs ? routing.own_vectors : routing.served_vectors);
  AllToAll vectors{data(), to, data(), from};
  if (precision_ != Precision::kFp32) {
    const auto halved = [](Extent extent) { return Extent{extent.offset / 2, extent.size / 2}; };
    std::ranges::transform(to, halves_to_.begin(), halved);
    std::ranges::transform(from, halves_from_.begin(), halved);
    convert(to, true);
    vectors = {halves_.data(), halves_to_, halves_.data(), halves_from_};
  }
  context_.exchange().all_to_all(exchange_mode, vectors, Stream::kCompute, rider);
}

void VectorExchange::receive(const Routing& routing, Way way) {
  context_.exchange().finish();
  if (precision_ != Precision::kFp32)
    convert(way == Way::kOutputs ? routing.own_vectors : routing.served_vectors, false);
  if (way == Way::kGradients) routing.relay.hand_out(context_, data());
}

// The ranks' extents follow each other, so the others' make one range on either side of this one's.
void VectorExchange::convert(std::span<const Extent> extents, bool narrows) {
  const auto end_of = [](Extent extent) { return extent.offset + extent.size; };
  const Extent own = extents[context_.rank()];
  for (const auto& [begin, end] : {std::pair(extents.front().offset, own.offset),
                                   std::pair(end_of(own), end_of(extents.back()))}) {
    const size_t first = begin / sizeof(float);
    void* floats = floats_.data() + first;
    void* halves = halves_.data() + first;
    context_.device().kernels().convert({precision_, narrows, narrows ? floats : halves,
                                         narrows ? halves : floats,
                                         static_cast<int64_t>((end - begin) / sizeof(float))});
  }
}

}  // namespace tbe
