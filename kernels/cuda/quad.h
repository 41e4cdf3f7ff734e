// Rows of any width as quads: the four columns that a thread moves at a time. For .cu files only.
#pragma once

#include <cstdint>

#include "kernels/cuda/launch.h"
#include "kernels/views.h"

namespace tbe::cuda {

constexpr int kQuad = 4;
/// Rows that a thread asks for before it uses the first, to cover the latency of memory.
constexpr int kInFlight = 4;

struct Quad {
  float at[kQuad] = {};

  __device__ void add(const Quad& other, float scale) {
    for (int i = 0; i < kQuad; ++i) at[i] = fmaf(scale, other.at[i], at[i]);
  }

  __device__ Quad times(float scale) const {
    return {{at[0] * scale, at[1] * scale, at[2] * scale, at[3] * scale}};
  }
};

/// A group of this size covers 128 columns at once, or the whole of a narrower row. Each member
/// also finds a row for all, so there are never fewer than can be on their way.
__host__ __device__ inline int group_size_for_row(int dim) {
  return group_size(dim < kInFlight * kQuad ? kInFlight * kQuad : dim, kQuad);
}

/// Whether all vectors of the work lie on 16 bytes, if those of its direct blocks are in `array`.
inline bool in_whole_quads(const LookupBatch& work, const float* array) {
  return work.whole_quads && reinterpret_cast<uintptr_t>(array) % sizeof(float4) == 0;
}

/// One thread's quad of every row of a table. It moves as 128 bits where it is whole and aligned.
/// Columns past the row's end load as zero, and their memory is never touched.
struct Columns {
  int first;
  int dim;
  /// A promise that it is so in all rows. As a constant, it spares the tests.
  bool whole;

  __device__ Columns(const Group& group, int width, bool all_whole = false)
      : first(kQuad * group.member), dim(width), whole(all_whole) {}
  __device__ bool in_row() const { return first < dim; }
  /// Whether any member of the group is still within the row.
  __device__ bool any_in_row() const { return (first & -(kQuad * kWarp)) < dim; }
  __device__ void advance() { first += kQuad * kWarp; }

  __device__ Quad load(const float* row) const {
    __builtin_assume(__isGlobal(row));
    if (is_wide(row)) {
      const float4 all = *reinterpret_cast<const float4*>(row + first);
      return {{all.x, all.y, all.z, all.w}};
    }
    Quad quad;
    for (int i = 0; i < kQuad && !whole; ++i) {
      if (first + i < dim) quad.at[i] = row[first + i];
    }
    return quad;
  }

  __device__ void store(const Quad& quad, float* row) const {
    __builtin_assume(__isGlobal(row));
    if (is_wide(row)) {
      // nvcc would split a plain store, to share code with the loop below.
      __stwb(reinterpret_cast<float4*>(row + first),
             float4{quad.at[0], quad.at[1], quad.at[2], quad.at[3]});
      return;
    }
    for (int i = 0; i < kQuad && !whole; ++i) {
      if (first + i < dim) row[first + i] = quad.at[i];
    }
  }

 private:
  __device__ bool is_wide(const float* row) const {
    if (whole) return in_row();
    return first + kQuad <= dim && reinterpret_cast<uintptr_t>(row) % sizeof(float4) == 0;
  }
};

}  // namespace tbe::cuda
