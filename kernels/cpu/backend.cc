#include "kernels/cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>

#include "config/names.h"
#include "kernels/cpu/cache.h"
#include "kernels/cpu/memory.h"
#include "tbe/error.h"

namespace tbe::cpu {
namespace {

class PassedEvent final : public Event {
 public:
  explicit PassedEvent(bool timed) : timed_(timed) {}

  void record(Stream /*stream*/) override {
    if (timed_) time_ = std::chrono::steady_clock::now();
  }
  void wait_on(Stream /*stream*/) override {}
  bool passed() override { return true; }
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const PassedEvent&>(earlier).time_)
        .count();
  }

 private:
  bool timed_;
  std::chrono::steady_clock::time_point time_;
};

// A few huge pages, so that threads seldom fault on the same one.
constexpr int64_t kPageTaskBytes = 8 << 20;

// How many rows of this width make a task that is worth handing to a thread.
int64_t grain_for(int64_t width, int64_t floats = 1 << 15) { return 1 + floats / width; }

void advance_clocks(const Optimizers& optimizers) {
  for (int32_t i = 0; i < optimizers.count; ++i) optimizers.begin(i);
}

}  // namespace

CpuBackend::CpuBackend(Simd simd, int threads, std::string offload_folder)
    : offload_folder_(std::move(offload_folder)),
      kernels_(simd_kernels(simd)),
      pool_(threads),
      forward_(*this),
      backward_(*this) {}

std::string CpuBackend::simd() const { return name_of(kernels_.simd); }

void CpuBackend::set_caller_stream(void* stream) {
  if (stream != nullptr)
    throw InputError("a CUDA stream needs the cuda backend, and this is the cpu");
}

void* CpuBackend::allocate(size_t bytes, Memory memory) {
  return memory == Memory::kOffload ? files_.emplace_back(offload_folder_, bytes).data()
                                    : allocate_pages(bytes);
}

void CpuBackend::release(void* pointer, size_t bytes, Memory memory) noexcept {
  if (memory == Memory::kOffload) {
    files_.remove_if([=](const OffloadFile& file) { return file.data() == pointer; });
  } else {
    release_pages(pointer, bytes);
  }
}

void CpuBackend::copy(void* to, const void* from, size_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

std::unique_ptr<Event> CpuBackend::make_event() { return std::make_unique<PassedEvent>(false); }
std::unique_ptr<Event> CpuBackend::make_timed_event() {
  return std::make_unique<PassedEvent>(true);
}

void CpuBackend::route(const RouteArgs& args) { router_.route(pool_, args); }

void CpuBackend::prefetch(const Prefetch& args) { prefetch_rows(pool_, files_, args); }
void CpuBackend::flush(const Flush& args) { flush_cache(pool_, args); }

void CpuBackend::pool(const LookupBatch& work, float* output, float* exchange) {
  forward_.run(pool_, kernels_, work, output, exchange);
}

void CpuBackend::combine(const Assembly& assembly, const float* exchange, float* output) {
  pool_.run_ranges(assembly.bags.samples, grain_for(assembly.lanes.output_dim),
                   [&](int64_t begin, int64_t end) {
                     kernels_.combine(assembly, begin, end, exchange, output);
                   });
}

void CpuBackend::spread(const Assembly& assembly, const float* gradient, float* exchange) {
  pool_.run_ranges(assembly.bags.samples, grain_for(assembly.lanes.output_dim),
                   [&](int64_t begin, int64_t end) {
                     kernels_.spread(assembly, begin, end, gradient, exchange);
                   });
}

void CpuBackend::widen(const int32_t* from, int64_t* to, int64_t count) {
  pool_.run_ranges(count, grain_for(1), [=](int64_t begin, int64_t end) {
    std::copy(from + begin, from + end, to + begin);
  });
}

void CpuBackend::convert(const Conversion& args) {
  pool_.run_ranges(args.count, 1 << 15,
                   [&](int64_t begin, int64_t end) { kernels_.convert(args, begin, end); });
}

void CpuBackend::reorder(const Reorder& args) {
  const int64_t grain = grain_for(args.width);
  const int64_t parts = (args.most_ids + grain - 1) / grain;
  pool_.run(args.lane_count * parts, [&](int64_t task, int /*thread*/) {
    const LaneOrder& lane = args.lanes[task / parts];
    for (int64_t i = task % parts * grain, end = std::min(lane.ids, i + grain); i < end; ++i) {
      const Reorder::Move move = args.move(lane, i);
      std::copy_n(move.from, args.width, move.to);
    }
  });
}

void CpuBackend::weight_gradients(const LookupBatch& work, const float* gradient,
                                  const float* exchange, float* results) {
  forward_.weight_gradients(pool_, kernels_, work, gradient, exchange, results);
}

void CpuBackend::check_gradient(const GradientCheckArgs& args) {
  if (args.flag != nullptr && args.weights_flag != nullptr)
    *args.flag = std::max(*args.flag, *args.weights_flag);
  std::mutex mutex;
  pool_.run_ranges(args.rows, grain_for(args.lanes.output_dim), [&](int64_t begin, int64_t end) {
    const int32_t flag = kernels_.check_gradient(args, begin, end);
    if (flag == 0 || args.flag == nullptr) return;
    const std::scoped_lock lock(mutex);
    *args.flag = std::max(*args.flag, flag);
  });
}

void CpuBackend::decide(const SkipArgs& args) { tbe::decide(args); }

void CpuBackend::update(const Optimizers& optimizers, const LookupBatch& work,
                        const float* gradient, const float* exchange) {
  advance_clocks(optimizers);
  backward_.update(pool_, kernels_, optimizers.type, work, {gradient, exchange});
}

void CpuBackend::add_squares(const LookupBatch& work, const float* gradient, const float* exchange,
                             ExactSum* sums) {
  backward_.add_squares(pool_, kernels_, work, {gradient, exchange}, sums);
}

void CpuBackend::update_dense(const DenseUpdate& args) {
  advance_clocks(args.optimizer);
  if (args.optimizer.clocks->scalars.frozen()) return;
  pool_.run_ranges(args.count, 1 << 14,
                   [&](int64_t begin, int64_t end) { kernels_.update_dense(args, begin, end); });
}

void CpuBackend::zero(void* pointer, size_t bytes) {
  pool_.run_ranges(static_cast<int64_t>(bytes), kPageTaskBytes, [=](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(pointer) + begin, 0, end - begin);
  });
}

void CpuBackend::initialize(const Initializer& args) {
  pool_.run_ranges(args.shard.rows, grain_for(args.shard.dim, kPageTaskBytes / 4),
                   [args](int64_t begin, int64_t end) {
                     for (int64_t row = begin; row < end; ++row) args.fill(row, {});
                   });
}

void CpuBackend::settle(const Shard& shard) {
  pool_.run_ranges(shard.rows, grain_for(shard.dim), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) shard.settle(row);
  });
}

void CpuBackend::copy_rows(const RowCopy& args) {
  pool_.run_ranges(args.count, grain_for(args.shard.dim), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) args.copy(i, {});
  });
}

void CpuBackend::copy_strided(const StridedCopy& args) {
  pool_.run_ranges(args.rows, grain_for(args.width, 1 << 18), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      std::memcpy(args.to + i * args.to_stride, args.from + i * args.from_stride, args.width);
  });
}

}  // namespace tbe::cpu
