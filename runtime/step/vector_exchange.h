// Carries pooled vectors to their bags' ranks, and gradients back to the rows' owners.
#pragma once

#include "runtime/device/context.h"
#include "runtime/step/routing.h"

namespace tbe {

/// Kernels see floats. Only what goes to another rank is rounded to the exchange's precision.
class VectorExchange {
 public:
  enum class Way { kOutputs, kGradients };

  VectorExchange(Context& context, Precision precision);

  /// The exchange buffer, with room for the routing's vectors. It holds nothing from before.
  float* reserve(const Routing& routing);
  float* data() const { return floats_.data(); }

  /// Both work on Stream::kCompute. Between them, the buffer must be left alone.
  void send(const Routing& routing, Way way, ExchangeMode exchange_mode,
            const std::optional<AllToAll>& rider = {});
  void receive(const Routing& routing, Way way);

 private:
  void convert(std::span<const Extent> extents, bool narrows);

  Context& context_;
  Precision precision_;
  Buffer<float> floats_{context_.device()};
  /// Laid out like the floats.
  Buffer<uint16_t> halves_{context_.device()};
  std::vector<Extent> halves_to_;
  std::vector<Extent> halves_from_;
};

}  // namespace tbe
