// A small array that the host may change from one update to the next.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/buffer.h"

namespace tbe {

template <class T>
class Upload {
 public:
  explicit Upload(Device& device)
      : device_(device), staged_(device, 0, Memory::kStaging), placed_(device) {}

  /// Returns where the values will lie. Unless they are those of the call before, it queues a copy
  /// on Stream::kCompute, for which it waits until the copy before has left.
  const T* send(std::span<const T> values) {
    if (!has_sent(values)) queue_copy(values);
    return placed_.data();
  }

 private:
  // Padding can only cause a copy that was not needed.
  bool has_sent(std::span<const T> values) const {
    return values.size() == sent_.size() &&
           (values.empty() || std::memcmp(values.data(), sent_.data(), values.size_bytes()) == 0);
  }

  void queue_copy(std::span<const T> values) {
    if (!left_->passed()) {
      left_->wait_on(Stream::kPrepare);
      device_.wait(Stream::kPrepare);
    }
    sent_ = {};
    T* staged = staged_.reserve(values.size());
    std::ranges::copy(values, staged);
    device_.copy(placed_.reserve(values.size()), staged, values.size_bytes(), Stream::kCompute);
    left_->record(Stream::kCompute);
    sent_ = {staged, values.size()};
  }

  Device& device_;
  Buffer<T> staged_;
  Buffer<T> placed_;
  std::span<const T> sent_;
  std::unique_ptr<Event> left_ = device_.make_event();
};

}  // namespace tbe
