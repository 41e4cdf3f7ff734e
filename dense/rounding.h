// How the operands of a matrix product are rounded.
#pragma once

#include "kernels/precision.h"

namespace tbe {

TBE_INLINE float rounded_to_bf16(float value) {
  return Bf16Format::widen(Bf16Format::narrow(value));
}

/// TF32 keeps 10 bits after the point. A tie goes away from zero, as in CUDA's conversion.
TBE_INLINE float rounded_to_tf32(float value) {
  return fabsf(value) <= INFINITY ? float_of((bits_of(value) + 0x1000U) & ~0x1fffU) : value;
}

}  // namespace tbe
