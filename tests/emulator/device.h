// What nvcc gives a .cu file. The host compiler includes this ahead of each.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "tests/emulator/emulator.h"

// NOLINTBEGIN: the names are CUDA's.
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
// Blocks run one at a time.
#define __shared__ static
#define __launch_bounds__(...)
#define __grid_constant__
#define __builtin_assume(...)
#define cudaLaunchKernelEx tbe::emulator::launch

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

inline void __syncthreads() { tbe::emulator::wait_for_block(); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int min(int a, int b) { return std::min(a, b); }

inline void __syncwarp(unsigned mask) { tbe::emulator::meet_in_warp(mask, 0, threadIdx.x % 32); }
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return tbe::emulator::meet_in_warp(mask, vote, threadIdx.x % 32).votes;
}
inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width) {
  const int source = threadIdx.x % 32 / width * width + (lane & (width - 1));
  return tbe::emulator::meet_in_warp(mask, value, source).of_source;
}
inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return std::bit_cast<float>(
      __shfl_sync(mask, std::bit_cast<unsigned>(value), threadIdx.x ^ bits, 32));
}

template <class T>
T __ldg(const T* from) {
  return *from;
}

inline void __stwb(float4* to, float4 value) { *to = value; }

// There are none for floats, since no kernel may use one.
inline unsigned long long atomicAdd(unsigned long long* to, unsigned long long value) {
  return std::exchange(*to, *to + value);
}
inline unsigned atomicAdd(unsigned* to, unsigned value) { return std::exchange(*to, *to + value); }
inline unsigned atomicCAS(unsigned* to, unsigned expected, unsigned value) {
  return std::exchange(*to, *to == expected ? value : *to);
}
inline unsigned atomicExch(unsigned* to, unsigned value) { return std::exchange(*to, value); }
inline unsigned atomicOr(unsigned* to, unsigned bits) { return std::exchange(*to, *to | bits); }
inline void atomicMax(int* to, int value) { *to = std::max(*to, value); }
inline void atomicMax(unsigned* to, unsigned value) { *to = std::max(*to, value); }
// NOLINTEND

namespace tbe::emulator {

template <class T>
void check_argument(T argument) {
#if __has_builtin(__builtin_clear_padding)  // padding may hold a stale pointer
  __builtin_clear_padding(&argument);
  refuse_host_pointers(std::as_bytes(std::span(&argument, 1)));
#endif
  static_assert(std::is_trivially_copyable_v<decltype(argument)>);
}

template <class... Parameters>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   std::type_identity_t<Parameters>... arguments) {
  (check_argument(arguments), ...);
  const dim3 grid = config->gridDim;
  const dim3 block = config->blockDim;
  if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || block.x == 0)
    return cudaErrorInvalidConfiguration;
  enqueue_launch(config->stream, [=] { run_grid(grid, block, [&] { kernel(arguments...); }); });
  return cudaSuccess;
}

}  // namespace tbe::emulator
