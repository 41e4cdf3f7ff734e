// Shares out the second stage of an update among the threads. See kernels/summed_rows.h.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

class SlotTasks {
 public:
  explicit SlotTasks(Device& device) : floats_(device) {}

  /// Calls `use` with a task for each stretch of filled slots, of the shards that are `wanted`.
  template <class Wanted, class Body>
  void run(ThreadPool& pool, const LookupBatch& work, const Wanted& wanted, const Body& use) {
    ends_.resize(work.shard_count);
    int64_t tasks = 0;
    for (int32_t s = 0; s < work.shard_count; ++s) {
      const int64_t slots = wanted(work.shards[s], work.summed[s]) ? work.summed[s].slots : 0;
      ends_[s] = tasks += (slots + kSlots - 1) / kSlots;
    }
    const int64_t row_room = RowLayout::round_up(work.most_dim, 16);
    float* const room = floats_.reserve(2 * kOpenRows * row_room * pool.threads());
    pool.run(tasks, [&](int64_t task, int thread) {
      const int64_t s = std::ranges::upper_bound(ends_, task) - ends_.begin();
      const SummedRows& summed = work.summed[s];
      const int64_t first = (task - (s == 0 ? 0 : ends_[s - 1])) * kSlots;
      Stretch stretch;  // NOLINT(*-member-init)
      const int64_t count = stretch.list(summed, first, work.shards[s].dim);
      if (count == 0) return;
      use(UpdateTask{.shard = work.shards + s,
                     .uses = stretch.uses.data(),
                     .use_count = count,
                     .runs = stretch.runs.data(),
                     .run_count = count,
                     .gradients = stretch.gradients.data(),
                     .room = room + 2 * kOpenRows * row_room * thread,
                     .row_room = row_room,
                     .summed = &summed,
                     .first_slot = first});
    });
  }

 private:
  static constexpr int64_t kSlots = 1024;

  struct Stretch {
    std::array<Use, kSlots> uses;
    std::array<Use, kSlots> runs;
    std::array<PieceGradient, kSlots> gradients;

    /// Makes each filled slot the only use of its row, and returns their number.
    int64_t list(const SummedRows& summed, int64_t first, int64_t dim) {
      uint32_t count = 0;
      for (uint32_t i = 0; i < std::min(kSlots, summed.slots - first); ++i) {
        const uint32_t row = summed.row_of(first + i);
        uses[count] = make_use(row, i);
        runs[count] = make_use(row, count + 1);
        gradients[i] = {summed.gradients + (first + i) * dim, 1};
        count += summed.marks[first + i] != 0 ? 1 : 0;
      }
      return count;
    }
  };

  /// For each shard, how many tasks it and all earlier shards make.
  std::vector<int64_t> ends_;
  Buffer<float> floats_;
};

}  // namespace tbe::cpu
