// Memory, streams and kernels: all that the step needs of a processor. It is called per batch and
// never per row.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "kernels/cache.h"
#include "kernels/exact_sum.h"
#include "kernels/views.h"
#include "tbe/communicator.h"

namespace tbe {

enum class Memory {
  /// For kernels. The host must not touch it.
  kBackend,
  /// For the host, and for copies that run behind its back.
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

/// Copies and kernels only queue work, and any size may be zero. Kernels run on Stream::kCompute,
/// unless they name the other.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual std::string simd() const = 0;
  virtual int threads() const = 0;
  virtual int gpu() const { return -1; }
  /// Says what Stream::kCaller is. Throws InputError for a stream that is of no use here.
  virtual void set_caller_stream(void* stream) = 0;
  /// Calls of `pool` and `update` that replayed a graph.
  virtual int64_t replays() const { return 0; }

  /// Zeroed, and aligned for any vector. Throws SystemError.
  virtual void* allocate(size_t bytes, Memory memory) = 0;
  /// Queued work that uses the memory finishes first.
  virtual void release(void* pointer, size_t bytes, Memory memory) noexcept = 0;
  /// Those two may block on all queued work, which may wait for a peer. So they call `drain` first,
  /// which waits for both streams under a deadline.
  virtual void set_drain(std::function<void()> /*drain*/) {}  // NOLINT(*-value-param)
  /// Whether kernels can use a caller's array. Throws InputError if the host cannot either.
  virtual bool holds(const void* /*pointer*/) const { return true; }
  /// Between any two of the allocations above.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  /// It also notes when it passes, which costs more.
  virtual std::unique_ptr<Event> make_timed_event() = 0;
  /// Bytes in buffers.
  int64_t held(Memory memory) const { return held_[static_cast<size_t>(memory)]; }
  void add_held(Memory memory, int64_t bytes) { held_[static_cast<size_t>(memory)] += bytes; }

  /// On Stream::kPrepare: checks a batch and splits it into lanes. It reads nothing out of bounds,
  /// whatever the batch holds. If the verdict fails the batch, only the verdict is defined.
  virtual void route(const RouteArgs& args) = 0;

  /// On Stream::kPrepare: brings the rows that the work names into their shards' caches. No other
  /// kernel may use a row meanwhile.
  virtual void prefetch(const Prefetch& args) = 0;
  virtual void flush(const Flush& args) = 0;

  /// Sums each piece's rows, with their weights and their pending decay.
  virtual void pool(const LookupBatch& work, float* output, float* exchange) = 0;
  /// For features that are not direct: adds up each bag's pieces, in the order of the shards.
  virtual void combine(const Assembly& assembly, const float* exchange, float* output) = 0;
  /// The transpose of `combine`: gives each piece its bag's gradient.
  virtual void spread(const Assembly& assembly, const float* gradient, float* exchange) = 0;

  /// On Stream::kPrepare.
  virtual void widen(const int32_t* from, int64_t* to, int64_t count) = 0;

  virtual void convert(const Conversion& args) = 0;
  virtual void reorder(const Reorder& args) = 0;
  /// For each id: its piece's gradient times its row, as `pool` would scale that but for its
  /// weight.
  virtual void weight_gradients(const LookupBatch& work, const float* gradient,
                                const float* exchange, float* results) = 0;

  virtual void check_gradient(const GradientCheckArgs& args) = 0;
  virtual void decide(const SkipArgs& args) = 0;

  /// Advances the clocks. Then sums each distinct row's gradients, in an order that only the blocks
  /// decide, and updates it.
  virtual void update(const Optimizers& optimizers, const LookupBatch& work, const float* gradient,
                      const float* exchange) = 0;
  /// Sums the rows' gradients likewise, and adds their squares to the sums, which are by shard.
  virtual void add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                           ExactSum* sums) = 0;
  /// Also advances its clock first.
  virtual void update_dense(const DenseUpdate& args) = 0;

  virtual void zero(void* pointer, size_t bytes) = 0;
  virtual void initialize(const Initializer& args) = 0;
  virtual void settle(const Shard& shard) = 0;
  virtual void copy_rows(const RowCopy& args) = 0;
  virtual void copy_strided(const StridedCopy& args) = 0;

 private:
  std::array<std::atomic<int64_t>, 3> held_{};
};

}  // namespace tbe
