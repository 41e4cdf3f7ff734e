// What the key kernels share. For .cu files only.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/key_kernels.h"

namespace tbe::cuda {

struct ManyThreads {
  template <class T>
  __device__ static T add(T* to, T value) {
    return atomicAdd(to, value);
  }
  __device__ static uint32_t load(const uint32_t* from) {
    return *static_cast<const volatile uint32_t*>(from);
  }
  /// Unless `exactly`, it need not tell the old value. A hot key's word is written once.
  __device__ static uint32_t exchange(uint32_t* to, uint32_t value, bool exactly) {
    if (load(to) == value) return value;
    if (exactly) return atomicExch(to, value);
    *static_cast<volatile uint32_t*>(to) = value;
    return value;
  }
  __device__ static bool claim(uint32_t* slot, uint32_t value) {
    return load(slot) == kZeroSlot && atomicCAS(slot, kZeroSlot, value) == kZeroSlot;
  }
  __device__ static void raise(uint32_t* to, uint32_t value) {
    if (load(to) < value) atomicMax(to, value);
  }
};

/// Pass 4 of an update.
void evict(const Queue& queue, const KeyUpdate& args);

}  // namespace tbe::cuda
