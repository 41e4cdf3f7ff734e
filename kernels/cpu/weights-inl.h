// On the owner: the gradient of each id's per-sample weight.
#if defined(TBE_CPU_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_WEIGHTS_INL_H
#undef TBE_CPU_WEIGHTS_INL_H
#else
#define TBE_CPU_WEIGHTS_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

inline void weight_gradients(const PieceRange& task, const float* gradients, float* results) {
  const Block block = *task.block;
  const Shard shard = *task.shard;
  const int64_t dim = shard.dim;
  const int64_t ahead = std::clamp<int64_t>(kFloatsAhead / dim, 2, 32);
  for (int64_t piece = task.begin; piece < task.end; ++piece) {
    const float* gradient = gradients + piece * block.stride;
    for (int64_t i = block.offsets[piece]; i < block.offsets[piece + 1]; ++i) {
      prefetch_floats(shard.weights + block.rows[std::min(i + ahead, block.ids - 1)] * dim, dim,
                      false);
      const float* row = shard.weights + block.rows[i] * dim;
      Vector dot = splat(0);
      for_vectors(dim, [&](int64_t c, auto access) HWY_ATTR {
        dot = hn::MulAdd(access.load(gradient + c), access.load(row + c), dot);
      });
      results[i] = sum_of_lanes(dot) * block.scale(piece) * shard.pending_decay(block.rows[i]);
    }
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
