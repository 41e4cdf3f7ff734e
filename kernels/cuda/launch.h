// How kernels are launched, and how their threads divide the work. For .cu files only.
//
// Work comes as *lists* of *items*, such as blocks of pieces. A grid's y runs over the lists. Along
// its x, each *group* of 1 to 32 neighbouring threads takes an item at a time. Both stride, so any
// grid is right, and a list can choose the size of its groups on the device.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/api.h"

namespace tbe::cuda {

constexpr int kThreads = 128;
constexpr int kWarp = 32;

/// Without the second bound, ptxas spills registers to fit more blocks on a multiprocessor.
#define TBE_KERNEL __global__ void __launch_bounds__(kThreads, 1)

struct Grid {
  /// The threads that the longest list could keep busy.
  int64_t threads = 1;
  int64_t lists = 1;
};

/// The grid is never empty. A list gets at most twice the threads that the device runs at once, and
/// down to a quarter of them where there are many, since the short ones leave theirs idle.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  const int64_t most =
      int64_t{queue.resident_threads} * 16 / std::clamp<int64_t>(grid.lists, 8, 64);
  const int64_t threads = std::clamp<int64_t>(grid.threads, 1, most);
  cudaLaunchConfig_t config{};
  config.gridDim =
      dim3((threads + kThreads - 1) / kThreads, std::clamp<int64_t>(grid.lists, 1, 65535));
  config.blockDim = dim3(kThreads);
  config.stream = queue.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

/// A copy in shared memory, which a kernel reads where it needs it and so keeps in no register. All
/// threads of a block call this together. There is one copy for each type.
template <class T>
__device__ const T& shared_copy(const T& original) {
  constexpr int kWord = sizeof(uint32_t);
  static_assert(sizeof(T) % kWord == 0 && sizeof(T) / kWord <= kThreads);
  __shared__ uint4 copy[(sizeof(T) + sizeof(uint4) - 1) / sizeof(uint4)];
  __syncthreads();
  if (threadIdx.x < sizeof(T) / kWord) {
    memcpy(
        reinterpret_cast<uint32_t*>(copy) + threadIdx.x,
        __builtin_assume_aligned(reinterpret_cast<const uint32_t*>(&original) + threadIdx.x, kWord),
        kWord);
  }
  __syncthreads();
  return *reinterpret_cast<const T*>(copy);
}

/// The least power of two that gives each of `parts` a thread, when `items` have them between them.
__host__ __device__ inline int group_size(uint64_t parts, uint64_t items = 1) {
  int size = 1;
  while (size < kWarp && size * items < parts) size *= 2;
  return size;
}

/// The first number from `begin` to `end` at which `is_before` turns false.
template <class IsBefore>
__device__ int64_t first_not(int64_t begin, int64_t end, const IsBefore& is_before) {
  while (begin < end) {
    const int64_t middle = (begin + end) / 2;
    is_before(middle) ? begin = middle + 1 : end = middle;
  }
  return begin;
}

struct Group {
  int size;
  /// This thread's place in the group.
  int member;
  /// The group's first item, and the distance to its next.
  int first;
  int stride;

  __device__ explicit Group(int threads = 1) : size(threads) {
    const int bits = __ffs(size) - 1;
    member = threadIdx.x & (size - 1);
    first = (blockIdx.x * kThreads + threadIdx.x) >> bits;
    stride = (gridDim.x * kThreads) >> bits;
  }

  // All members make these calls together.

  __device__ void wait() const { __syncwarp(mask()); }
  /// Bit m is set if member m votes yes.
  __device__ unsigned vote(bool yes) const {
    return (__ballot_sync(mask(), yes) & mask()) >> leader();
  }
  /// The `value` of member number `source`, modulo the size.
  template <class T>
  __device__ T from(int source, T value) const {
    uint32_t words[sizeof(T) / 4];
    memcpy(words, static_cast<const void*>(&value), sizeof(words));
    for (uint32_t& word : words) word = __shfl_sync(mask(), word, source, size);
    memcpy(static_cast<void*>(&value), words, sizeof(words));
    return value;
  }
  __device__ float from_partner(float value, int distance) const {
    return __shfl_xor_sync(mask(), value, distance);
  }
  __device__ float sum(float value) const {
    for (int distance = size / 2; distance > 0; distance /= 2)
      value += from_partner(value, distance);
    return value;
  }

 private:
  __device__ int leader() const { return threadIdx.x % kWarp - member; }
  __device__ unsigned mask() const { return (~0U >> (kWarp - size)) << leader(); }
};

}  // namespace tbe::cuda
