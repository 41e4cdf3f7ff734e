// The dot interactions of a range of samples, compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "dense/ops.h"
#include "tbe/config.h"

namespace tbe::cpu {

struct InteractionKernels {
  /// `scratch` has room for the vectors of one sample.
  void (*forward)(const InteractionArgs& args, int64_t begin, int64_t end, float* scratch);
  void (*backward)(const InteractionArgs& args, int64_t begin, int64_t end);
};

InteractionKernels interaction_kernels(Simd simd);

}  // namespace tbe::cpu
