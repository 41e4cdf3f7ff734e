// Brings a library user's arrays to the step. Those in device memory are used in place, in order
// with the caller's stream. The others are copied, and the host waits for that.
#pragma once

#include <span>

#include "runtime/device/context.h"
#include "tbe/embeddings.h"

namespace tbe {

class CallerArrays {
 public:
  explicit CallerArrays(Context& context) : context_(context) {}

  /// Throws InputError for an array that is of no use here.
  bool in_place(const void* array, size_t size) const { return size == 0 || device_.holds(array); }

  /// For `prepare`, which has finished with the batch when it returns.
  template <class Id>
  Batch take(const BatchOf<Id>& batch) {
    return {take(batch.indices, indices_), take(batch.offsets, offsets_),
            take(batch.weights, weights_, Stream::kPrepare), batch.feature_requires_grad,
            batch.batch_sizes};
  }

  /// Between `open` and `close`, work on Stream::kCompute may read the floats of an input, and fill
  /// those of an output. One of each may be open, if the output is of floats.
  const float* open_input(ConstValues array) {
    const void* placed =
        take({static_cast<const char*>(array.data), array.bytes()}, input_, Stream::kCompute)
            .data();
    if (array.type == Precision::kFp32) return static_cast<const float*>(placed);
    float* floats = widened_.reserve(array.size);
    device_.kernels().convert(
        {array.type, false, placed, floats, static_cast<int64_t>(array.size)});
    return floats;
  }

  /// Flags that go with an input, and lie where it does. Null if there are none.
  const uint8_t* open_flags(std::span<const uint8_t> flags) {
    return flags.empty() ? nullptr : take(flags, flags_, Stream::kCompute).data();
  }

  void close_input(ConstValues array) {
    if (in_place(array.data, array.size)) device_.order(Stream::kCompute, Stream::kCaller);
  }

  struct Output {
    Values array;
    void* placed = nullptr;
    float* floats = nullptr;
  };

  Output open_output(Values array) {
    const bool direct = in_place(array.data, array.size);
    if (direct) device_.order(Stream::kCaller, Stream::kCompute);
    void* placed = direct ? array.data : output_.reserve(array.bytes());
    return {array, placed,
            array.type == Precision::kFp32 ? static_cast<float*>(placed)
                                           : widened_.reserve(array.size)};
  }

  void close_output(const Output& output) {
    const Values& array = output.array;
    context_.exchange().invalidate_after_abort({output.floats, array.size});
    if (array.type != Precision::kFp32) {
      device_.kernels().convert(
          {array.type, true, output.floats, output.placed, static_cast<int64_t>(array.size)});
    }
    output.placed == array.data ? device_.order(Stream::kCompute, Stream::kCaller)
                                : device_.download(array.data, output.placed, array.bytes());
  }

  /// From now on the caller may read and write the tables' own memory between calls.
  void note_view(bool in_host_memory) {
    viewed_ = true;
    viewed_on_host_ = viewed_on_host_ || in_host_memory;
  }

  /// Runs `work` after what the caller has queued on its views, and before what it will.
  template <class Function>
  auto in_order_with_views(const Function& work) {
    if (viewed_) {
      device_.order(Stream::kCaller, Stream::kCompute);
      device_.order(Stream::kCaller, Stream::kPrepare);
    }
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      hand_back_views();
    } else {
      auto result = work();
      hand_back_views();
      return result;
    }
  }

 private:
  void hand_back_views() {
    if (viewed_) device_.order(Stream::kCompute, Stream::kCaller);
    if (viewed_on_host_) device_.wait(Stream::kCompute);
  }

  struct IdCopy {
    Buffer<int32_t> narrow;
    Buffer<int64_t> wide;
  };

  std::span<const int64_t> take(std::span<const int64_t> ids, IdCopy& copy) {
    return take(ids, copy.wide, Stream::kPrepare);
  }

  std::span<const int64_t> take(std::span<const int32_t> ids, IdCopy& copy) {
    int64_t* wide = copy.wide.reserve(ids.size());
    device_.kernels().widen(take(ids, copy.narrow, Stream::kPrepare).data(), wide, std::ssize(ids));
    return {wide, ids.size()};
  }

  template <class T>
  std::span<const T> take(std::span<const T> array, Buffer<T>& copy, Stream stream) {
    if (array.empty()) return array;
    if (in_place(array.data(), array.size())) {
      device_.order(Stream::kCaller, stream);
      return array;
    }
    device_.upload(copy.reserve(array.size()), array.data(), array.size_bytes(), stream);
    return {copy.data(), array.size()};
  }

  Context& context_;
  Device& device_ = context_.device();
  IdCopy indices_{Buffer<int32_t>(device_), Buffer<int64_t>(device_)};
  IdCopy offsets_{Buffer<int32_t>(device_), Buffer<int64_t>(device_)};
  Buffer<float> weights_{device_};
  Buffer<char> input_{device_};
  Buffer<char> output_{device_};
  Buffer<float> widened_{device_};
  Buffer<uint8_t> flags_{device_};
  bool viewed_ = false;
  bool viewed_on_host_ = false;
};

}  // namespace tbe
