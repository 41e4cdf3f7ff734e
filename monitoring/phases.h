// The parts into which the time of a step is split.
#pragma once

#include <array>
#include <cstddef>

namespace tbe {

enum class Phase {
  kInputWait,
  kIdExchange,
  kLookup,
  kOutputExchange,
  kDenseModel,
  kGradientExchange,
  kUpdate,
  /// This is no separate phase, but the part of the exchanges that a GPU spends in collectives.
  kPeerWait,
};

constexpr size_t kPhaseCount = static_cast<size_t>(Phase::kPeerWait);

constexpr std::array<const char*, kPhaseCount + 1> kPhaseNames = {
    "input_wait",  "id_exchange",       "lookup", "output_exchange",
    "dense_model", "gradient_exchange", "update", "peer_wait"};

}  // namespace tbe
