// The `Shared` operations of kernels/key_index.h, for words that only one thread uses.
#pragma once

#include <algorithm>
#include <utility>

#include "kernels/key_index.h"

namespace tbe::cpu {

struct OneThread {
  template <class T>
  static T add(T* to, T value) {
    return std::exchange(*to, *to + value);
  }
  static uint32_t load(const uint32_t* from) { return *from; }
  static uint32_t exchange(uint32_t* to, uint32_t value, bool /*exactly*/) {
    return std::exchange(*to, value);
  }
  static bool claim(uint32_t* slot, uint32_t value) {
    if (*slot != kZeroSlot) return false;
    *slot = value;
    return true;
  }
  static void raise(uint32_t* to, uint32_t value) { *to = std::max(*to, value); }
};

}  // namespace tbe::cpu
