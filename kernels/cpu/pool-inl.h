// Forward on the owner: gathers rows and adds them up.
#if defined(TBE_CPU_POOL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_POOL_INL_H
#undef TBE_CPU_POOL_INL_H
#else
#define TBE_CPU_POOL_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/panel-inl.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

template <class Sum, bool kScaled>
struct PoolPanel {
  static void run(const PoolTask& task, int64_t column, int64_t width) {
    const Block block = *task.block;
    const int64_t dim = task.shard->dim;
    const float* weights = task.shard->weights + column;
    const float* factors = task.shard->stamps != nullptr ? task.decay : block.weights;
    const bool aligned = dim % kLineFloats == 0;
    const int64_t ahead = std::clamp<int64_t>(kFloatsAhead / width, 8, 64);
    const int64_t last = int64_t{block.offsets[task.end]} - 1;
    const Sum shape(width);

    int64_t i = block.offsets[task.begin];
    for (int64_t early = i; early < std::min(i + ahead, last); ++early) {
      shape.prefetch(weights + block.rows[early] * dim, aligned);
    }
    float* const vectors = task.vectors + column;
    const int64_t end = task.end;
    for (int64_t piece = task.begin; piece < end; ++piece) {
      // The vectors of a direct block lie a whole sample apart, which the hardware does not follow.
      shape.prefetch(vectors + std::min(piece + 8, end - 1) * block.stride, false);
      const int64_t length = block.offsets[piece + 1] - i;
      Sum sum(width);
      for (const int64_t stop = i + length; i < stop; ++i) {
        sum.prefetch(weights + block.rows[std::min(i + ahead, last)] * dim, aligned);
        if constexpr (kScaled) {
          sum.add(weights + block.rows[i] * dim, factors[i]);
        } else {
          sum.add(weights + block.rows[i] * dim);
        }
      }
      if (block.mean && length > 1) sum.scale(1 / static_cast<float>(length));
      sum.store(vectors + piece * block.stride);
    }
  }
};

template <class Sum>
using PoolStored = PoolPanel<Sum, false>;
template <class Sum>
using PoolScaled = PoolPanel<Sum, true>;

// A pass of its own, because a call to exp would push the panel out of its registers.
inline void find_pending_decay(const PoolTask& task) {
  const uint32_t* rows = task.block->rows;
  const double* stamps = task.shard->stamps;
  const DecayClock clock = task.shard->clock->decay;
  const int64_t end = task.block->offsets[task.end];
  for (int64_t i = task.block->offsets[task.begin]; i < end; ++i) {
    prefetch(stamps + rows[std::min(i + 32, end - 1)]);
    task.decay[i] = task.block->weight(i) * static_cast<float>(clock.pending(stamps[rows[i]]));
  }
}

inline void pool(const PoolTask& task) {
  const bool decayed = task.shard->stamps != nullptr;
  if (decayed) find_pending_decay(task);
  const bool scaled = decayed || task.block->weights != nullptr;
  const int64_t dim = task.shard->dim;
  const int64_t step = panel_width(dim);
  for (int64_t column = 0; column < dim; column += step) {
    const int64_t width = std::min(step, dim - column);
    (scaled ? kernel_for<PoolScaled>(width) : kernel_for<PoolStored>(width))(task, column, width);
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
