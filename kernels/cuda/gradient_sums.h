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

  /// Counts the windows of the levels from 1 up to the one before `level`.
  __host__ __device__ static uint32_t windows_below(int level, uint32_t uses) {
    uint32_t windows = 0;
    for (int below = 1; below < level; ++below) windows += uses >> (kWindowBits * below);
    return windows;
  }

  __device__ float* of_window(int level, uint32_t window) const {
    return partial + int64_t{windows_below(level, uses.count) + window} * stride;
  }

  /// Window `at` of a level, as a term of a sum.
  __device__ PieceGradient term(int level, uint32_t at) const {
    if (level > 0) return {of_window(level, at), 1};
    const uint4 words =
        __ldg(reinterpret_cast<const uint4*>(uses.gradients + __ldg(uses.pieces + at)));
    PieceGradient gradient;
    memcpy(&gradient, &words, sizeof(words));
    return gradient;
  }

  /// Adds the terms of members [first, end) to `sum`.
  template <int kFlight = kInFlight>
  __device__ static void add_held(const Group& group, PieceGradient own, int first, int end,
                                  Columns columns, Quad& sum) {
#pragma unroll 1
    for (; first < end; first += kFlight) {
      Quad quads[kFlight];
#pragma unroll
      for (int i = 0; i < kFlight; ++i) {
        const float* values = group.from(first + i, own.values);
        if (first + i < end) quads[i] = columns.load(values);
      }
#pragma unroll
      for (int i = 0; i < kFlight; ++i) {
        const float scale = group.from(first + i, own.scale);
        if (first + i < end) sum.add(quads[i], scale);
      }
    }
  }

  /// Adds windows [begin, end) of a level to `sum`, less `gap` of them from `gap_begin` on.
  template <int kFlight = kInFlight>
  __device__ void add(const Group& group, int level, uint32_t begin, uint32_t end,
                      uint32_t gap_begin, uint32_t gap, Columns columns, Quad& sum) const {
#pragma unroll 1
    for (int left = end - begin - gap; left > 0; left -= group.size, begin += group.size) {
      const uint32_t at = begin + group.member;
      const PieceGradient own =
          group.member < left ? term(level, at < gap_begin ? at : at + gap) : PieceGradient();
      add_held<kFlight>(group, own, 0, min(left, group.size), columns, sum);
    }
  }

  /// Of uses [begin, end), which are one run. Each level adds what the windows above it leave.
  __device__ Quad of_run(const Group& group, uint32_t begin, uint32_t end, Columns columns) const {
    Quad sum;
#pragma unroll 1
    for (int level = 0; begin < end; ++level) {
      const uint32_t first_above = (begin + kWindow - 1) / kWindow;
      const uint32_t above =
          level < kLevels && end / kWindow > first_above ? end / kWindow - first_above : 0;
      add(group, level, begin, end, first_above * kWindow, above * kWindow, columns, sum);
      begin = first_above;
      end = first_above + above;
    }
    return sum;
  }

  /// Where the run of `key` ends, which reaches at least to `at`. The members probe in ever longer
  /// strides until one has passed it, and then in ever shorter ones.
  __device__ uint32_t end_of_run(const Group& group, uint32_t key, uint32_t at) const {
    bool passed = false;
#pragma unroll 1
    for (uint32_t leap = 1; leap > 0;) {
      const uint64_t probe = at + uint64_t{leap} * (group.member + 1) - 1;
      const int inside = __popc(group.vote(probe < uses.count && __ldg(uses.keys + probe) == key));
      at += inside * leap;
      passed = passed || inside < group.size;
      leap = passed ? leap >> (__ffs(group.size) - 1) : leap * group.size;
    }
    return at;
  }

  /// Calls `take(begin, end)` for this group's share of the runs that start at the block's places.
  template <class Take>
  __device__ void for_runs(const Block& block, const Group& group, const Take& take) const {
    for (int64_t at = block.first_id + group.first; at < block.first_id + block.ids;
         at += group.stride) {
      const uint32_t key = uses.keys[at];
      if (at == 0 || uses.keys[at - 1] != key) take(at, end_of_run(group, key, at + 1));
    }
  }
};

/// Adds the squared norm of a row, whose quads `load` gives, to `sum`.
template <class Load>
__device__ void add_square(const Group& group, int dim, ExactSum& sum, const Load& load) {
  float square = 0;
  for (Columns columns(group, dim); columns.any_in_row(); columns.advance()) {
    const Quad quad = load(columns);
    for (const float value : quad.at) square = fmaf(value, value, square);
  }
  const ExactSum::Term term = ExactSum::term_of(group.sum(square));
  if (group.member == 0) atomicAdd(&sum.bins[term.bin], term.significand);
}

}  // namespace tbe::cuda
