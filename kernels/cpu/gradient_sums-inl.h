// Adds up the gradients of each row: from its sorted uses, or with no sort for a tiny table or a
// hot row.
#if defined(TBE_CPU_GRADIENT_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_GRADIENT_SUMS_INL_H
#undef TBE_CPU_GRADIENT_SUMS_INL_H
#else
#define TBE_CPU_GRADIENT_SUMS_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/panel-inl.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

/// The gradient that is due a few uses after use `i`.
HWY_INLINE const float* coming_gradient(const UpdateTask& task, int64_t i) {
  return task.gradients[piece_of(task.uses[std::min(i + kUsesAhead, task.use_count - 1)])].values;
}

template <class Sum>
struct SumGradients {
  static void run(const UpdateTask& task, int64_t begin, int64_t end, int64_t column, int64_t width,
                  float* to) {
    Sum sum(width);
    for (int64_t i = begin; i < end; ++i) {
      if (!task.gradients_cached) sum.prefetch(coming_gradient(task, i), column, false);
      const PieceGradient gradient = task.gradients[piece_of(task.uses[i])];
      sum.add(FloatRow{reinterpret_cast<const char*>(gradient.values)}, column, gradient.scale);
    }
    sum.store(to + column);
  }
};

/// Adds up the gradients of a row's uses, panel by panel.
class GradientSummer {
 public:
  explicit GradientSummer(int64_t dim)
      : dim_(dim),
        width_(panel_width(dim)),
        last_((dim - 1) / width_ * width_),
        sum_panel_(kernel_for<SumGradients>(width_)),
        sum_last_(kernel_for<SumGradients>(dim - last_)) {}

  HWY_INLINE const float* sum(const UpdateTask& task, int64_t begin, int64_t end,
                              float* room) const {
    const PieceGradient& first = task.gradients[piece_of(task.uses[begin])];
    if (end - begin == 1 && first.scale == 1) {
      if (!task.gradients_cached) prefetch_bytes(coming_gradient(task, begin), 4 * dim_);
      return first.values;
    }
    for (int64_t column = 0; column < last_; column += width_) {
      sum_panel_(task, begin, end, column, width_, room);
    }
    sum_last_(task, begin, end, last_, dim_ - last_, room);
    return room;
  }

 private:
  using Kernel = decltype(kernel_for<SumGradients>(0));
  int64_t dim_;
  int64_t width_;
  int64_t last_;
  Kernel sum_panel_;
  Kernel sum_last_;
};

template <class Sum>
struct AddToRows {
  static void run(const RowSums& shared, const Block& given, const float* gradients, int64_t column,
                  int64_t width) {
    const RowSums task = shared;
    const Block block = given;
    const auto add = [&](uint32_t row, const float* gradient, float scale) HWY_ATTR {
      float* sums = task.sums + row * task.stride;
      Sum sum(width);
      sum.add(FloatRow{reinterpret_cast<const char*>(sums)}, column);
      sum.add(FloatRow{reinterpret_cast<const char*>(gradient)}, column, scale);
      sum.store(sums + column);
      task.used[row] = true;
    };
    const bool is_direct = task.parts == 1 && block.weights == nullptr && has_single_ids(block);
    const Sum shape(width);
    for (int64_t p = 0; p < block.pieces; ++p) {
      shape.prefetch(gradients + std::min(p + 4 * kPiecesAhead, block.pieces - 1) * block.stride,
                     column, false);
      const float* gradient = gradients + p * block.stride;
      if (is_direct) {
        add(block.rows[p], gradient, 1);
        continue;
      }
      const float scale = block.scale(p);
      for (int64_t i = block.offsets[p], end = block.offsets[p + 1]; i < end; ++i) {
        if (part_of(block.rows[i], task.parts) == task.part)
          add(block.rows[i], gradient, scale * block.weight(i));
      }
    }
  }
};

inline void add_to_rows(const RowSums& task, const Block& block, const float* gradients) {
  const int64_t step = panel_width(task.dim);
  for (int64_t column = 0; column < task.dim; column += step) {
    const int64_t width = std::min(step, task.dim - column);
    kernel_for<AddToRows>(width)(task, block, gradients, column, width);
  }
}

/// If the batch is `weighted`, each id has a gradient of its own.
inline void sum_hot_row(HotChunk& chunk, bool weighted, const float* gradients) {
  const HotChunk task = chunk;
  const Block block = *task.block;
  const int64_t dim = task.shard->dim;
  float* sum = task.sum;
  Use* next = task.other_uses.data();
  std::fill_n(sum, dim, 0.0F);
  for (int64_t p = task.begin; p < task.end; ++p) {
    prefetch_bytes(gradients + std::min(p + kPiecesAhead, task.end - 1) * block.stride, 4 * dim);
    const int64_t begin = block.offsets[p];
    const int64_t end = block.offsets[p + 1];
    const Use* const before = next;
    for (int64_t i = begin; i < end; ++i) {
      *next =
          make_use(block.rows[i], static_cast<uint32_t>(task.first_gradient + (weighted ? i : p)));
      next += block.rows[i] != task.row ? 1 : 0;
    }
    const int64_t uses = end - begin - (next - before);
    if (uses == 0) continue;
    float weight = block.weights == nullptr ? static_cast<float>(uses) : 0;
    for (int64_t i = begin; block.weights != nullptr && i < end; ++i)
      weight += block.rows[i] == task.row ? block.weights[i] : 0;
    const Vector factor = splat(block.scale(p) * weight);
    const float* gradient = gradients + p * block.stride;
    for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
      access.store(hn::MulAdd(factor, access.load(gradient + c), access.load(sum + c)), sum + c);
    });
  }
  chunk.other_uses = {task.other_uses.data(), next};
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
