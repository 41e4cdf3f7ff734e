// The host's copy of a shard's marks.
#pragma once

#include <bit>
#include <vector>

#include "kernels/device.h"
#include "kernels/marks.h"

namespace tbe {

class MarkedRows {
 public:
  /// Takes the marks of so many rows, and clears them on the device.
  MarkedRows(Device& device, Marks marks, int64_t rows)
      : words_(device.download(marks.words, Marks::words_for(rows))) {
    device.zero(marks.words, words_.size() * sizeof(uint32_t));
    for (const uint32_t word : words_) count_ += word == 0 ? 0 : std::popcount(word);
  }

  int64_t count() const { return count_; }
  bool has(uint32_t row) const {
    return (words_[row / Marks::kInWord] >> row % Marks::kInWord & 1) != 0;
  }
  /// In ascending order.
  std::vector<uint32_t> list() const {
    std::vector<uint32_t> rows;
    rows.reserve(count_);
    for (uint32_t i = 0; i < words_.size(); ++i) {
      for (uint32_t word = words_[i]; word != 0; word &= word - 1)
        rows.push_back(i * Marks::kInWord + std::countr_zero(word));
    }
    return rows;
  }

 private:
  std::vector<uint32_t> words_;
  int64_t count_ = 0;
};

}  // namespace tbe
