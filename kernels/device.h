// A processor's memory, streams and events. It knows nothing of tables.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "base/portable.h"
#include "tbe/communicator.h"

namespace tbe {

class KeyKernels;
class TableKernels;

enum class Memory {
  /// Kernels use this memory. The host must not touch it.
  kDevice,
  /// The host uses this memory, and so do copies that run behind its back.
  kStaging,
  /// For kernels, in the slower tier: a mapped file on a CPU, and the host's memory beside a GPU.
  kOffload,
};

/// A point in a stream.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  /// Moves the event to the present end of `stream`.
  virtual void record(Stream stream) = 0;
  /// Makes work that is queued on `stream` from now on wait for the event. An event that was never
  /// recorded has passed.
  virtual void wait_on(Stream stream) = 0;
  virtual bool passed() = 0;
  /// Of two timed events that have passed.
  virtual double seconds_since(const Event& earlier) const = 0;
};

/// Memory that grows, and is never copied for that.
class Region {
 public:
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  /// Makes it at least so long, with zeros after what it held, and returns where it starts now.
  /// Work that was queued with an earlier address finishes first. Throws SystemError.
  virtual char* grow(size_t bytes) = 0;
};

/// How far a region whose memory must be reserved grows beyond `bytes`, so that it seldom has to.
inline size_t with_headroom(size_t bytes) { return bytes + std::min<size_t>(bytes / 32, 64 << 20); }

/// A timed event also notes when it passes, which costs more.
enum class Timed { kNo, kYes };

/// Rows of `width` bytes, as they are. Each side has its own distance from one row to the next.
struct StridedCopy {
  const char* from = nullptr;
  int64_t from_stride = 0;
  char* to = nullptr;
  int64_t to_stride = 0;
  int64_t width = 0;
  int64_t rows = 0;
  /// If not null, they list that side's rows.
  const uint32_t* from_rows = nullptr;
  const uint32_t* to_rows = nullptr;

  TBE_INLINE const char* source(int64_t row) const {
    return from + (from_rows == nullptr ? row : from_rows[row]) * from_stride;
  }
  TBE_INLINE char* target(int64_t row) const {
    return to + (to_rows == nullptr ? row : to_rows[row]) * to_stride;
  }
};

/// A GPU's queued work may wait for a lost peer. So the GPU leaves all its waits to a guard, which
/// has the deadline and hears of failures.
class WaitGuard {
 public:
  virtual ~WaitGuard() = default;
  virtual void await(Event& event) = 0;
  /// Waits for all streams. Allocating and freeing would do that too, but with no deadline.
  virtual void drain() = 0;

  /// `drain` for destructors, before they free what queued work may use. It leaves a failure to the
  /// next collective call.
  void quiesce() noexcept {
    try {
      drain();
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): the exchange has been aborted
    }
  }
};

/// Calls only queue work, on Stream::kCompute unless they name another. Any size may be zero.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  std::string name() const { return gpu() < 0 ? "cpu" : "cuda"; }
  virtual std::string simd() const = 0;
  virtual int threads() const { return 1; }
  virtual int gpu() const { return -1; }
  virtual TableKernels& kernels() = 0;
  virtual KeyKernels& key_kernels() = 0;

  /// The memory is zeroed, and aligned for any vector. Throws SystemError.
  virtual void* allocate(size_t bytes, Memory memory) = 0;
  /// Queued work that uses the memory finishes first.
  virtual void release(void* pointer, size_t bytes, Memory memory) noexcept = 0;
  /// It is for kernels, in either tier. It must end before the device does.
  virtual std::unique_ptr<Region> make_region(Memory memory) = 0;
  /// The bytes that all Buffers and GrowingBuffers hold.
  int64_t held(Memory memory) const { return held_[static_cast<size_t>(memory)]; }
  void add_held(Memory memory, int64_t bytes) { held_[static_cast<size_t>(memory)] += bytes; }
  /// Whether kernels can use a caller's array. Throws InputError if the host cannot either.
  virtual bool holds(const void* /*pointer*/) const { return true; }

  /// These three work on memory from `allocate`.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void copy_strided(const StridedCopy& args) = 0;
  virtual void zero(void* pointer, size_t bytes) = 0;
  /// These copy from and to any host memory, and wait until that is done.
  void upload(void* to, const void* from, size_t bytes, Stream stream = Stream::kCompute) {
    transfer(to, from, bytes, stream, true);
  }
  void download(void* to, const void* from, size_t bytes) {
    transfer(to, from, bytes, Stream::kCompute, false);
  }
  template <class T>
  std::vector<T> download(const T* from, size_t count) {
    std::vector<T> values(count);
    download(values.data(), from, count * sizeof(T));
    return values;
  }

  virtual std::unique_ptr<Event> make_event(Timed timed = Timed::kNo) = 0;  // NOLINT(*-arguments)
  /// Says what Stream::kCaller is. Throws InputError for a stream that is of no use here.
  virtual void set_caller_stream(void* stream) = 0;
  /// Makes later work on `then` wait for the work that is on `first` now.
  virtual void order(Stream /*first*/, Stream /*then*/) {}
  /// Blocks the host until the work on `stream` is done. Throws what the guard throws.
  virtual void wait(Stream /*stream*/) {}
  virtual void set_guard(WaitGuard* /*guard*/) {}

 private:
  virtual void transfer(void* to, const void* from, size_t bytes, Stream stream, bool /*uploads*/) {
    copy(to, from, bytes, stream);
  }

  std::array<std::atomic<int64_t>, 3> held_{};
};

}  // namespace tbe
