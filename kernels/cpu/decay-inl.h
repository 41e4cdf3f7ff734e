// The pending decay of many rows at once.
#if defined(TBE_CPU_DECAY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_DECAY_INL_H
#undef TBE_CPU_DECAY_INL_H
#else
#define TBE_CPU_DECAY_INL_H
#endif

#include <hwy/highway.h>

#include <array>

#include "optim/clock.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

constexpr int64_t kDecayedAtOnce = 64;
using DecayFactors = std::array<double, kDecayedAtOnce>;

/// Replaces each stamp by the factor that its row owes at `time`, with the bits that `DecayClock`
/// gives one at a time. The compiler makes vectors of these loops.
HWY_NOINLINE inline void stamps_to_factors(const DecayClock clock, double time,
                                           DecayFactors& values) {
  int64_t old_rows = 0;
  for (double& value : values) {
    value = clock.owed(time, value);
    old_rows += value < kRecentDecay ? 1 : 0;
  }
  if (old_rows == 0) {
    for (double& value : values) value = clock.floored(recent_decay_factor(value));
  } else {
    for (double& value : values) value = clock.floored(decay_factor(value));
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
