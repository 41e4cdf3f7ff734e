// Picks one instruction set's copy of a function. Unlike Highway's own dispatch it has no global
// state, so instances in one process may differ. Include it after <hwy/highway.h>.
#pragma once

#include <array>
#include <cstddef>

#include "tbe/config.h"

/// A pointer to `function` in the namespace of `simd`, or null if the build has no such target.
#define TBE_CHOOSE_TARGET(simd, function)                                                       \
  (std::array<decltype(HWY_CHOOSE_FALLBACK(function)), 5>{                                      \
      nullptr, HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_NEON(function), \
      HWY_CHOOSE_FALLBACK(function)}[static_cast<size_t>(simd)])
