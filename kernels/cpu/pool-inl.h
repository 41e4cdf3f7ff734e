// Forward on the owner: gathers rows and adds them up.
#if defined(TBE_CPU_POOL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_POOL_INL_H
#undef TBE_CPU_POOL_INL_H
#else
#define TBE_CPU_POOL_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/decay-inl.h"
#include "kernels/cpu/panel-inl.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

/// Where the rows are, and how much they count: at home and once, at home and by their pending
/// decay, or as the task's terms say.
enum class Terms { kPlain, kDecayed, kListed };

template <class Kind, Terms kTerms>
struct Pool {
  template <class Sum>
  struct Kernel {
    static void run(const PoolTask& task, int64_t column, int64_t width) {
      const Block block = *task.block;
      const int64_t stride = task.shard->layout.weights_stride;
      const char* const home = task.shard->memory;
      const PoolTerm* const terms = task.terms;
      const auto row = [&](int64_t id) {
        return kTerms == Terms::kListed ? terms[id].row : home + block.rows[id] * stride;
      };
      const bool aligned = lines_up(stride);
      const int64_t ahead = std::clamp<int64_t>(kBytesAhead / (width * Kind::kValueBytes), 8, 128);
      const int64_t last = int64_t{block.offsets[task.end]} - 1;
      const Sum shape(width);
      const auto prefetch_id = [&](int64_t id) HWY_ATTR {
        shape.template prefetch<Kind>(row(id), column, aligned);
      };

      int64_t i = block.offsets[task.begin];
      for (int64_t early = i; early < std::min(i + ahead, last); ++early) prefetch_id(early);
      const float* const factors = task.factors;
      float* const vectors = task.vectors + column;
      const int64_t end = task.end;
      const int64_t pieces_ahead = std::max(kPiecesAhead, ahead / 2);
      const bool vectors_line_up =
          block.stride % 16 == 0 && reinterpret_cast<uintptr_t>(vectors) % kLineBytes == 0;
      for (int64_t piece = task.begin; piece < end; ++piece) {
        // The vectors of a direct block lie a whole sample apart, which the hardware does not
        // follow.
        shape.prefetch(vectors + std::min(piece + pieces_ahead, end - 1) * block.stride, 0,
                       vectors_line_up);
        const int64_t length = block.offsets[piece + 1] - i;
        Sum sum(width);
        for (const int64_t stop = i + length; i < stop; ++i) {
          prefetch_id(std::min(i + ahead, last));
          if constexpr (kTerms == Terms::kListed) {
            sum.add(Kind{row(i)}, column, terms[i].factor);
          } else if constexpr (kTerms == Terms::kDecayed) {
            sum.add(Kind{row(i)}, column, factors[i]);
          } else {
            sum.add(Kind{row(i)}, column);
          }
        }
        if (block.mean && length > 1) sum.scale(1 / static_cast<float>(length));
        sum.store(vectors + piece * block.stride);
      }
    }
  };

  static void all_panels(const PoolTask& task) {
    const int64_t dim = task.shard->dim;
    const int64_t step = panel_width(dim);
    for (int64_t column = 0; column < dim; column += step) {
      const int64_t width = std::min(step, dim - column);
      kernel_for<Kernel>(width)(task, column, width);
    }
  }
};

inline void list_decay(const PoolTask& task) {
  const Shard& shard = *task.shard;
  const char* const stamps = shard.memory + shard.layout.stamp_offset;
  const int64_t stride = shard.layout.stamp_stride;
  const uint32_t* const rows = task.block->rows;
  const int64_t last = int64_t{task.block->offsets[task.end]} - 1;
  for (int64_t first = task.block->offsets[task.begin]; first <= last; first += kDecayedAtOnce) {
    DecayFactors values{};
    const int64_t count = std::min(kDecayedAtOnce, last + 1 - first);
    for (int64_t i = 0; i < count; ++i) {
      prefetch(stamps + rows[std::min(first + i + 2 * kDecayedAtOnce, last)] * stride);
      values[i] = *reinterpret_cast<const double*>(stamps + rows[first + i] * stride);
    }
    stamps_to_factors(shard.clock->decay, shard.clock->decay.now, values);
    for (int64_t i = 0; i < count; ++i) task.factors[first + i] = static_cast<float>(values[i]);
  }
}

// One pass serves all kinds of row, of place and of weight.
inline void list_terms(const PoolTask& task) {
  const Block block = *task.block;
  const Shard shard = *task.shard;
  const DecayClock clock = shard.clock->decay;
  const int64_t last = int64_t{block.offsets[task.end]} - 1;
  for (int64_t i = block.offsets[task.begin]; i <= last; ++i) {
    if (shard.cached())
      prefetch(shard.cache.slots + block.rows[std::min(i + 2 * kStampsAhead, last)]);
    if (shard.stamped()) prefetch(shard.find(block.rows[std::min(i + kStampsAhead, last)]).stamp);
    const Row row = shard.find(block.rows[i]);
    const float decay = shard.stamped() ? static_cast<float>(clock.pending(*row.stamp)) : 1;
    task.terms[i] = {row.weights, block.weight(i) * decay};
  }
}

inline void pool(const PoolTask& task) {
  if (task.shard->plain() && task.block->weights == nullptr) {
    if (!task.shard->stamped()) return Pool<FloatRow, Terms::kPlain>::all_panels(task);
    list_decay(task);
    return Pool<FloatRow, Terms::kDecayed>::all_panels(task);
  }
  list_terms(task);
  with_row_kind(task.shard->precision, []<class Kind>(std::type_identity<Kind>) {
    return &Pool<Kind, Terms::kListed>::all_panels;
  })(task);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
