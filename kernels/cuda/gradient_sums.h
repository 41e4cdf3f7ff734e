// Adds up the gradients of a row's uses, with no atomics and in an order that only the sorted uses
// decide. For .cu files only.
//
// The uses are level 0. A *window* of level n covers 32 aligned windows of the level below. Where
// all of a window's uses are of one row, a group of its own adds them up beforehand, so the work of
// a hot row spreads over the device and no thread adds more than a few hundred terms.
#pragma once

#include "kernels/cuda/quad.h"
#include "kernels/cuda/sort.h"

namespace tbe::cuda {

constexpr int kWindowBits = 5;
constexpr uint32_t kWindow = 1 << kWindowBits;
constexpr int kLevels = 3;

struct GradientSums {
  SortedUses uses;
  /// A vector for each window, `stride` floats apart.
  float* partial;
  int32_t stride;

  /// Of the levels from 1 up to the one before `level`.
  __host__ __device__ static uint32_t windows_below(int level, uint32_t uses) {
    uint32_t windows = 0;
    for (int below = 1; below < level; ++below) windows += uses >> (kWindowBits * below);
    return windows;
  }

  __device__ float* of_window(int level, uint32_t window) const {
    return partial + int64_t{windows_below(level, uses.count) + window} * stride;
  }

  /// Adds windows [begin, end) of a level to `sum`, less `gap` of them from `gap_begin` on.
  __device__ void add(int level, uint32_t begin, uint32_t end, uint32_t gap_begin, uint32_t gap,
                      Columns columns, Quad& sum) const {
    const float* windows = level == 0 ? nullptr : of_window(level, 0);
    for (int left = end - begin - gap; left > 0; left -= kInFlight, begin += kInFlight) {
      PieceGradient terms[kInFlight] = {};
      Quad quads[kInFlight];
      for (int i = 0; i < kInFlight; ++i) {
        const uint32_t at = begin + i + (begin + i >= gap_begin ? gap : 0);
        if (i < left)
          terms[i] = level == 0 ? uses.gradients[uses.pieces[at]]
                                : PieceGradient{windows + int64_t{at} * stride, 1};
      }
      for (int i = 0; i < kInFlight; ++i) {
        if (i < left) quads[i] = columns.load(terms[i].values);
      }
      for (int i = 0; i < kInFlight; ++i) sum.add(quads[i], terms[i].scale);
    }
  }

  /// Of uses [begin, end), which are one run. Each level adds what the windows above it leave.
  __device__ Quad of_run(uint32_t begin, uint32_t end, Columns columns) const {
    Quad sum;
    for (int level = 0; begin < end; ++level) {
      const uint32_t first_above = (begin + kWindow - 1) / kWindow;
      const uint32_t above =
          level < kLevels && end / kWindow > first_above ? end / kWindow - first_above : 0;
      add(level, begin, end, first_above * kWindow, above * kWindow, columns, sum);
      begin = first_above;
      end = first_above + above;
    }
    return sum;
  }
};

}  // namespace tbe::cuda
