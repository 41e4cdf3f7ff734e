// A small array that the host writes anew for each update.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/buffer.h"

namespace tbe {

template <class T>
class Upload {
 public:
  explicit Upload(Device& device)
      : device_(device), staged_(device, 0, Memory::kStaging), placed_(device) {}

  /// Queues a copy on Stream::kCompute, and returns where it will lie. It waits only until the copy
  /// before has left.
  const T* send(std::span<const T> values) {
    if (!left_->passed()) {
      left_->wait_on(Stream::kPrepare);
      device_.wait(Stream::kPrepare);
    }
    std::ranges::copy(values, staged_.reserve(values.size()));
    device_.copy(placed_.reserve(values.size()), staged_.data(), values.size_bytes(),
                 Stream::kCompute);
    left_->record(Stream::kCompute);
    return placed_.data();
  }

 private:
  Device& device_;
  Buffer<T> staged_;
  Buffer<T> placed_;
  std::unique_ptr<Event> left_ = device_.make_event();
};

}  // namespace tbe
