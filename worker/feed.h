// Puts the reader's batches into device memory.
#pragma once

#include <memory>
#include <vector>

#include "data/samples.h"
#include "kernels/buffer.h"
#include "tbe/embeddings.h"

namespace tbe {

/// It has several slots, so that one can fill while the steps of others still run.
class Feed {
 public:
  Feed(Device& device, size_t slots);

  struct Inputs {
    Batch batch;
    const float* dense = nullptr;
    const float* labels = nullptr;
    /// Null if the samples have none.
    const float* weights = nullptr;
  };

  /// Queues the copy on Stream::kPrepare. The host must wait for that stream, as `prepare` does,
  /// before the next call.
  Inputs upload(const Samples& samples, size_t slot);
  /// The slot may be filled again once the work that is on Stream::kCompute now is done.
  void release(size_t slot) { slots_[slot].idle->record(Stream::kCompute); }

 private:
  struct Slot {
    Buffer<char> memory;
    std::unique_ptr<Event> idle;
  };

  Device& device_;
  Buffer<char> staging_;
  std::vector<Slot> slots_;
};

}  // namespace tbe
