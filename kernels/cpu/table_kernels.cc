// Shares out each kernel's work among the threads.

#include <algorithm>
#include <functional>
#include <mutex>
#include <optional>

#include "kernels/cpu/backward.h"
#include "kernels/cpu/cache.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/route.h"
#include "kernels/cpu/slot_tasks.h"

namespace tbe::cpu {
namespace {

void advance_clocks(const Optimizers& optimizers) {
  for (int32_t i = 0; i < optimizers.count; ++i) optimizers.begin(i);
}

// Returns the scale, if all tables have the same and none clips or drops its gradient.
std::optional<float> only_scale(const GradientCheckArgs& args) {
  const float first = args.conditioning(0).scale;
  for (int32_t f = 0; f < args.lanes.feature_count; ++f) {
    const Conditioning each = args.conditioning(args.lanes.features[f].table);
    if (each.scale != first || each.scale == 0 || each.limit < INFINITY) return std::nullopt;
  }
  return first;
}

class CpuKernels final : public TableKernels {
 public:
  CpuKernels(CpuDevice& device, const SimdKernels& simd, const std::list<OffloadFile>& files)
      : pool_(device.thread_pool()),
        simd_(simd),
        files_(files),
        router_(device),
        terms_(device),
        factors_(device),
        backward_(device),
        slot_tasks_(device) {}

  void route(const RouteArgs& args) override { router_.route(pool_, args); }

  void prefetch(const Prefetch& args) override { prefetch_rows(pool_, files_, args); }
  void flush(const Flush& args) override { flush_cache(pool_, args); }

  void pool(const LookupBatch& work, float* output, float* exchange) override {
    const bool listed = !work.plain || work.weighted;
    PoolTerm* terms = terms_.reserve(listed ? work.ids : 0);
    const bool decays =
        std::any_of(work.shards, work.shards + work.shard_count, std::mem_fn(&Shard::stamped));
    float* factors = factors_.reserve(decays ? work.ids : 0);
    share_pieces(work, [&](const PieceRange& range) {
      const Block& block = *range.block;
      simd_.pool({range, (block.direct ? output : exchange) + block.vectors,
                  listed ? terms + block.first_id : nullptr,
                  decays ? factors + block.first_id : nullptr});
    });
  }

  void combine(const Assembly& assembly, const float* exchange, float* output) override {
    pool_.run_ranges(
        assembly.most_rows, grain_for(assembly.lanes.total_dim),
        [&](int64_t begin, int64_t end) { simd_.combine(assembly, begin, end, exchange, output); });
  }

  void spread(const Assembly& assembly, const float* gradient, float* exchange) override {
    pool_.run_ranges(assembly.most_rows, grain_for(assembly.lanes.total_dim),
                     [&](int64_t begin, int64_t end) {
                       simd_.spread(assembly, begin, end, gradient, exchange);
                     });
  }

  void relay(const Segments& args) override {
    share_lists(args.count, args.longest, [&](int64_t list, int64_t begin, int64_t end) {
      args.move(args.segments[list], begin, std::min(end, args.segments[list].count));
    });
  }

  void widen(const int32_t* from, int64_t* to, int64_t count) override {
    pool_.run_ranges(count, grain_for(1), [=](int64_t begin, int64_t end) {
      std::copy(from + begin, from + end, to + begin);
    });
  }

  void convert(const Conversion& args) override {
    pool_.run_ranges(args.count, 1 << 15,
                     [&](int64_t begin, int64_t end) { simd_.convert(args, begin, end); });
  }

  void reorder(const Reorder& args) override {
    share_lists(args.lane_count, args.most_ids, [&](int64_t list, int64_t begin, int64_t end) {
      const LaneOrder& lane = args.lanes[list];
      for (int64_t i = begin; i < std::min(end, args.ids_of(lane)); ++i) args.add(lane, i);
    });
  }

  void weight_gradients(const LookupBatch& work, const float* gradient, const float* exchange,
                        float* results) override {
    share_pieces(work, [&](const PieceRange& range) {
      const Block& block = *range.block;
      simd_.weight_gradients(range, (block.direct ? gradient : exchange) + block.vectors,
                             results + block.first_result);
    });
  }

  void check_gradient(const GradientCheckArgs& args) override {
    if (args.flag != nullptr && args.weights_flag != nullptr)
      *args.flag = std::max(*args.flag, *args.weights_flag);
    // Most gradients need at most one scale and have no fault, which one plain pass shows.
    const std::optional<float> scale = only_scale(args);
    std::atomic<bool> is_done = scale.has_value();
    pool_.run_ranges(is_done ? args.size : 0, grain_for(1), [&](int64_t begin, int64_t end) {
      float* results = args.conditioned == nullptr ? nullptr : args.conditioned + begin;
      if (!simd_.scale_finite(args.gradient + begin, end - begin, *scale, args.stretch, results))
        is_done = false;
    });
    std::mutex mutex;
    pool_.run_ranges(is_done ? 0 : args.most_rows, grain_for(args.lanes.total_dim),
                     [&](int64_t begin, int64_t end) {
                       const int32_t flag = simd_.check_gradient(args, begin, end);
                       if (flag == 0 || args.flag == nullptr) return;
                       const std::scoped_lock lock(mutex);
                       *args.flag = std::max(*args.flag, flag);
                     });
  }

  void decide(const SkipArgs& args) override { tbe::decide(args); }

  void update(const Optimizers& optimizers, const LookupBatch& work, const float* gradient,
              const float* exchange) override {
    advance_clocks(optimizers);
    backward_.update(pool_, simd_, work, {gradient, exchange}, false);
  }

  void add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                   ExactSum* sums) override {
    backward_.add_squares(pool_, simd_, work, {gradient, exchange}, sums);
  }

  void sum_rows(const LookupBatch& work, const float* gradient, const float* exchange) override {
    backward_.update(pool_, simd_, work, {gradient, exchange}, true);
  }

  void pass_over(const SummedBatch& batch, RowPass pass) override {
    slot_tasks_.run(
        pool_, batch.work,
        [&](const Shard& shard, const SummedRows& summed) {
          return takes_part(summed, pass) && !shard.clock->scalars.frozen();
        },
        [&](const UpdateTask& task) {
          pass == RowPass::kUpdate ? update_rows(simd_, task) : simd_.measure(task, pass);
        });
  }

  void add_squares(const SummedBatch& batch, ExactSum* sums) override {
    slot_tasks_.run(
        pool_, batch.work, [](const Shard&, const SummedRows&) { return true; },
        [&](const UpdateTask& task) {
          cpu::add_squares(simd_, task, sums[task.shard - batch.work.shards]);
        });
  }

  void update_dense(const DenseUpdate& args) override {
    advance_clocks(args.optimizer);
    if (args.optimizer.clocks->scalars.frozen()) return;
    pool_.run_ranges(args.count, 1 << 14,
                     [&](int64_t begin, int64_t end) { simd_.update_dense(args, begin, end); });
  }

  void initialize(const Initializer& args) override {
    pool_.run_ranges(args.shard.rows, grain_for(args.shard.dim, kPageTaskBytes / 4),
                     [args](int64_t begin, int64_t end) {
                       for (int64_t row = begin; row < end; ++row) args.fill(row, {});
                     });
  }

  void settle(const Shard& shard) override {
    pool_.run_ranges(shard.rows, grain_for(shard.dim), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) shard.settle(row);
    });
  }

  void copy_rows(const RowCopy& args) override {
    pool_.run_ranges(args.count, grain_for(args.shard.dim), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) args.copy(i, {});
    });
  }

 private:
  /// Calls `body(list, begin, end)` on ranges that cover each list, as if all were the longest.
  template <class Body>
  void share_lists(int64_t lists, int64_t longest, const Body& body) {
    constexpr int64_t kGrain = 1 << 13;
    const int64_t parts = (longest + kGrain - 1) / kGrain;
    pool_.run(lists * parts, [&](int64_t task, int /*thread*/) {
      body(task / parts, task % parts * kGrain, (task % parts + 1) * kGrain);
    });
  }

  template <class Body>
  void share_pieces(const LookupBatch& work, const Body& body) {
    // Floats that a task moves: enough to pay for filling the prefetch queue, and few enough that a
    // second panel finds the rows in the L2 cache.
    constexpr int64_t kTaskFloats = 1 << 17;
    task_ends_.resize(work.block_count);
    int64_t tasks = 0;
    for (int32_t b = 0; b < work.block_count; ++b) {
      const Block& block = work.blocks[b];
      const int64_t floats =
          (block.ids + block.pieces) * std::max(work.shards[block.shard].dim, 16);
      tasks += std::min(block.pieces, (floats + kTaskFloats - 1) / kTaskFloats);
      task_ends_[b] = tasks;
    }
    pool_.run(tasks, [&](int64_t task, int /*thread*/) {
      const int64_t b = std::ranges::upper_bound(task_ends_, task) - task_ends_.begin();
      const int64_t first = b == 0 ? 0 : task_ends_[b - 1];
      const int64_t parts = task_ends_[b] - first;
      const Block& block = work.blocks[b];
      body(PieceRange{&work.shards[block.shard], &block, block.pieces * (task - first) / parts,
                      block.pieces * (task - first + 1) / parts});
    });
  }

  ThreadPool& pool_;
  const SimdKernels& simd_;
  const std::list<OffloadFile>& files_;
  Router router_;
  /// For each block, how many tasks it and all earlier blocks make.
  std::vector<int64_t> task_ends_;
  Buffer<PoolTerm> terms_;
  Buffer<float> factors_;
  Backward backward_;
  SlotTasks slot_tasks_;
};

}  // namespace

std::unique_ptr<TableKernels> CpuDevice::make_kernels() {
  return std::make_unique<CpuKernels>(*this, simd_, files_);
}

}  // namespace tbe::cpu
