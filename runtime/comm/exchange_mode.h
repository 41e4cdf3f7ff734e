// Whether the step has other work to do while an exchange goes on.
#pragma once

#include "tbe/communicator.h"

namespace tbe {

/// Either may be followed by Communicator::finish, and the second must be.
enum class ExchangeMode { kBlocking, kOverlapped };

inline void all_to_all(Communicator& communicator, ExchangeMode exchange_mode, const void* send,
                       std::span<const Extent> to, void* receive, std::span<const Extent> from,
                       Stream stream) {
  exchange_mode == ExchangeMode::kOverlapped
      ? communicator.start_all_to_all(send, to, receive, from, stream)
      : communicator.all_to_all(send, to, receive, from, stream);
}

inline void all_reduce(Communicator& communicator, ExchangeMode exchange_mode,
                       std::span<float> values) {
  exchange_mode == ExchangeMode::kOverlapped
      ? communicator.start_all_reduce(values, Stream::kCompute)
      : communicator.all_reduce(values, Stream::kCompute);
}

}  // namespace tbe
