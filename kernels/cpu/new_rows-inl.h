// The first values of new keys' rows. The compiler makes vectors of the random weights by itself.
#if defined(TBE_CPU_NEW_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_NEW_ROWS_INL_H
#undef TBE_CPU_NEW_ROWS_INL_H
#else
#define TBE_CPU_NEW_ROWS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels/cpu/prefetch.h"
#include "kernels/key_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

inline void start_rows(const KeyUpdate& args, int32_t table, int64_t begin, int64_t end) {
  constexpr int64_t kRowsAhead = 4;
  const Shard& shard = args.work.shards[table];
  const KeyMiss* misses = args.parts[table].misses;
  for (int64_t i = begin; i < end; ++i) {
    const Row soon = shard.home(*misses[std::min(i + kRowsAhead, end - 1)].slot);
    prefetch_bytes(soon.weights, weight_bytes(shard.precision, shard.dim));
    if (shard.state_width > 0) prefetch_bytes(soon.state, int64_t{4} * shard.state_width);
    args.start_row(table, i, {});
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
