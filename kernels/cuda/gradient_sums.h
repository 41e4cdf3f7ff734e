// Adds up the gradients of a row's uses, with no atomics and in an order that only those uses
// decide. So a row's sum does not depend on its number, which in a key table differs from run to
// run. For .cu files only.
//
// The uses are level 0. A *window* of level n covers 32 windows of the level below, counted from
// the start of their run. A group of its own adds up each whole window beforehand, so the work of a
// hot row spreads over the device and no thread adds more than a few hundred terms. A window of n
// uses covers one place that is a multiple of n, and that gives it its number.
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

  /// Counts the numbers of the levels from 1 up to the one before `level`.
  __host__ __device__ static uint32_t windows_below(int level, uint32_t uses) {
    uint32_t windows = 0;
    for (int below = 1; below < level; ++below) windows += (uses >> (kWindowBits * below)) + 1;
    return windows;
  }

  /// The number of the window that starts at this use.
  __device__ static uint32_t window_at(int level, uint32_t use) {
    const int bits = kWindowBits * level;
    return (use + (1U << bits) - 1) >> bits;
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

  /// Adds `count` windows of a level to `sum`, the first of which starts at `use`.
  template <int kFlight = kInFlight>
  __device__ void add(const Group& group, int level, uint32_t use, int count, Columns columns,
                      Quad& sum) const {
    uint32_t at = window_at(level, use) + group.member;
#pragma unroll 1
    for (; count > 0; count -= group.size, at += group.size) {
      const PieceGradient own = group.member < count ? term(level, at) : PieceGradient();
      add_held<kFlight>(group, own, 0, min(count, group.size), columns, sum);
    }
  }

  /// Of uses [begin, end), which are one run. Each level adds what the windows above it leave.
  __device__ Quad of_run(const Group& group, uint32_t begin, uint32_t end, Columns columns) const {
    Quad sum;
#pragma unroll 1
    for (int level = 0; begin < end; ++level) {
      const int bits = kWindowBits * level;
      const uint32_t windows = (end - begin) >> bits;
      const uint32_t left = level < kLevels ? windows % kWindow : windows;
      end -= left << bits;
      add(group, level, end, static_cast<int>(left), columns, sum);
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
