// A bit for each row, which says that the row has changed since the last save.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace tbe {

struct Marks {
  static constexpr int kInWord = 32;

  /// It is null where nothing is ever saved.
  uint32_t* words = nullptr;

  static constexpr int64_t words_for(int64_t rows) { return (rows + kInWord - 1) / kInWord; }

  /// Any threads may call it at once. It reads first, since most rows of an update are marked
  /// already, and a read costs far less than an atomic write.
  TBE_INLINE void set(uint64_t row) const {
    if (words == nullptr) return;
    uint32_t* word = words + row / kInWord;
    const uint32_t bit = 1U << row % kInWord;
#ifdef __CUDA_ARCH__
    if ((*word & bit) == 0) atomicOr(word, bit);
#else
    if ((__atomic_load_n(word, __ATOMIC_RELAXED) & bit) == 0)
      __atomic_fetch_or(word, bit, __ATOMIC_RELAXED);
#endif
  }
  /// For the only thread that uses the row's word.
  void set_alone(uint64_t row) const { words[row / kInWord] |= 1U << row % kInWord; }
};

}  // namespace tbe
