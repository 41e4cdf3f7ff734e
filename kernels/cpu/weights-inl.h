// On the owner: the gradient of each id's per-sample weight.
#if defined(TBE_CPU_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_WEIGHTS_INL_H
#undef TBE_CPU_WEIGHTS_INL_H
#else
#define TBE_CPU_WEIGHTS_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/precision-inl.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

template <class Kind>
void dot_rows(const PieceRange& task, const float* gradients, float* results) {
  const Block block = *task.block;
  const Shard shard = *task.shard;
  const int64_t bytes = weight_bytes(shard.precision, shard.dim);
  const int64_t ahead = std::clamp<int64_t>(kBytesAhead / bytes, 2, 32);
  for (int64_t piece = task.begin; piece < task.end; ++piece) {
    const float* gradient = gradients + piece * block.stride;
    for (int64_t i = block.offsets[piece]; i < block.offsets[piece + 1]; ++i) {
      prefetch_bytes(shard.find(block.rows[std::min(i + ahead, block.ids - 1)]).weights, bytes);
      const Row row = shard.find(block.rows[i]);
      const Kind weights{row.weights};
      Vector dot = splat(0);
      for_vectors(shard.dim, [&](int64_t c, auto access) HWY_ATTR {
        dot = hn::MulAdd(access.load(gradient + c), load_columns(weights, c, access), dot);
      });
      results[i] = sum_of_lanes(dot) * block.scale(piece) * shard.pending_decay(row);
    }
  }
}

inline void weight_gradients(const PieceRange& task, const float* gradients, float* results) {
  with_row_kind(task.shard->precision, []<class Kind>(std::type_identity<Kind>) {
    return &dot_rows<Kind>;
  })(task, gradients, results);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
