#include "kernels/cpu/simd.h"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>

#include "config/names.h"
#include "tbe/error.h"

// Highway compiles this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/assemble-inl.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/gradient_check-inl.h"
#include "kernels/cpu/new_rows-inl.h"
#include "kernels/cpu/pool-inl.h"
#include "kernels/cpu/summed_rows-inl.h"
#include "kernels/cpu/update-inl.h"
#include "kernels/cpu/weights-inl.h"

#if HWY_ONCE
namespace tbe::cpu {

std::vector<Simd> supported_simd() {
  const int64_t runnable = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<Simd> supported;
  if ((runnable & HWY_AVX3) != 0) supported.push_back(Simd::kAvx512);
  if ((runnable & HWY_AVX2) != 0) supported.push_back(Simd::kAvx2);
  if ((runnable & HWY_NEON) != 0) supported.push_back(Simd::kNeon);
  supported.push_back(Simd::kPortable);
  return supported;
}

SimdKernels simd_kernels(Simd simd) {
  const std::vector<Simd> supported = supported_simd();
  if (simd == Simd::kAuto) simd = supported.front();
  if (std::ranges::find(supported, simd) == supported.end()) {
    throw ConfigError(
        fmt::format(R"(runtime.simd = "{}" cannot run on this processor; its best is "{}")",
                    name_of(simd), name_of(supported.front())));
  }
  return {.simd = simd,
          .pool = TBE_CHOOSE_TARGET(simd, pool),
          .weight_gradients = TBE_CHOOSE_TARGET(simd, weight_gradients),
          .update = TBE_CHOOSE_TARGET(simd, update),
          .fill_slots = TBE_CHOOSE_TARGET(simd, fill_slots),
          .measure = TBE_CHOOSE_TARGET(simd, measure),
          .add_squares = TBE_CHOOSE_TARGET(simd, add_squares),
          .add_to_rows = TBE_CHOOSE_TARGET(simd, add_to_rows),
          .sum_hot_row = TBE_CHOOSE_TARGET(simd, sum_hot_row),
          .start_rows = TBE_CHOOSE_TARGET(simd, start_rows),
          .scale_finite = TBE_CHOOSE_TARGET(simd, scale_finite),
          .check_gradient = TBE_CHOOSE_TARGET(simd, check_gradient),
          .combine = TBE_CHOOSE_TARGET(simd, combine),
          .spread = TBE_CHOOSE_TARGET(simd, spread),
          .update_dense = TBE_CHOOSE_TARGET(simd, update_dense),
          .convert = TBE_CHOOSE_TARGET(simd, convert)};
}

}  // namespace tbe::cpu
#endif
