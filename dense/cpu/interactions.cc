#include "dense/cpu/interactions.h"

#include <algorithm>
#include <span>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dense/cpu/interactions.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Calls `body(first, count)` for a few members at a time, whose sums do not wait for each other.
template <class Body>
HWY_INLINE void for_members(int64_t first, int64_t end, const Body& body) {
  for (; first + 4 <= end; first += 4) body(first, std::integral_constant<int64_t, 4>());
  for (; first < end; ++first) body(first, std::integral_constant<int64_t, 1>());
}

// Where the products of member i with those before it start.
HWY_INLINE int64_t dots_of(int64_t i) { return i * (i - 1) / 2; }

// With the members as the columns of a matrix, one's products with all before it are a weighted
// sum of that matrix's rows, and no vector has to be summed across its lanes.
HWY_INLINE void dots_forward(const DotGroup group, const int64_t* columns, float* joined,
                             float* matrix) {
  const int64_t members = group.members;
  for (int64_t i = 0; i < members; ++i) {
    for (int64_t k = 0; k < group.dim; ++k) matrix[k * members + i] = joined[columns[i] + k];
  }
  float* dots = joined + group.first_dot;
  for_members(1, members, [&](int64_t first, auto together) HWY_ATTR {
    constexpr int64_t kCount = decltype(together)::value;
    for_vectors(first + kCount - 1, [&](int64_t j, auto access) HWY_ATTR {
      Vector sums[kCount];
      for (Vector& sum : sums) sum = splat(0);
      for (int64_t k = 0; k < group.dim; ++k) {
        const Vector row = access.load(matrix + k * members + j);
        for (int64_t m = 0; m < kCount; ++m)
          sums[m] = hn::MulAdd(splat(joined[columns[first + m] + k]), row, sums[m]);
      }
      for (int64_t m = 0; m < kCount; ++m) {
        if (first + m > j)
          Part{std::min(first + m - j, kLanes)}.store(sums[m], dots + dots_of(first + m) + j);
      }
    });
  });
}

HWY_INLINE void dots_backward(const DotGroup group, const int64_t* columns, const float* joined,
                              float* gradient) {
  const float* dots = gradient + group.first_dot;
  for_members(0, group.members, [&](int64_t first, auto together) HWY_ATTR {
    constexpr int64_t kCount = decltype(together)::value;
    for_vectors(group.dim, [&](int64_t k, auto access) HWY_ATTR {
      Vector sums[kCount];
      for (int64_t m = 0; m < kCount; ++m) sums[m] = access.load(gradient + columns[first + m] + k);
      // `place(i, j)` is the position of the product of members i and j.
      const auto add = [&](int64_t j, const auto& place) HWY_ATTR {
        const Vector other = access.load(joined + columns[j] + k);
        for (int64_t m = 0; m < kCount; ++m) {
          if (j != first + m)
            sums[m] = hn::MulAdd(splat(dots[place(first + m, j)]), other, sums[m]);
        }
      };
      const auto in_own_row = [](int64_t i, int64_t j) { return dots_of(i) + j; };
      const auto in_their_row = [](int64_t i, int64_t j) { return dots_of(j) + i; };
      const auto in_either = [](int64_t i, int64_t j) {
        return dots_of(std::max(i, j)) + std::min(i, j);
      };
      for (int64_t j = 0; j < first; ++j) add(j, in_own_row);
      for (int64_t j = first; j < first + kCount; ++j) add(j, in_either);
      for (int64_t j = first + kCount; j < group.members; ++j) add(j, in_their_row);
      for (int64_t m = 0; m < kCount; ++m) access.store(sums[m], gradient + columns[first + m] + k);
    });
  });
}

void interact_forward(const InteractionArgs& args, int64_t begin, int64_t end, float* scratch) {
  for (int64_t b = begin; b < end; ++b) {
    float* joined = args.joined.values + b * args.joined_dim;
    std::copy_n(args.bottom.values + b * args.bottom_dim, args.bottom_dim, joined);
    std::copy_n(args.pooled.values + b * args.pooled_dim, args.pooled_dim,
                joined + args.bottom_dim);
    for (const DotGroup& group : std::span(args.groups, args.group_count)) {
      dots_forward(group, args.member_columns + group.first_member, joined, scratch);
    }
  }
}

void interact_backward(const InteractionArgs& args, int64_t begin, int64_t end) {
  for (int64_t b = begin; b < end; ++b) {
    const float* joined = args.joined.values + b * args.joined_dim;
    float* gradient = args.joined.gradient + b * args.joined_dim;
    for (const DotGroup& group : std::span(args.groups, args.group_count)) {
      dots_backward(group, args.member_columns + group.first_member, joined, gradient);
    }
    std::copy_n(gradient, args.bottom_dim, args.bottom.gradient + b * args.bottom_dim);
    std::copy_n(gradient + args.bottom_dim, args.pooled_dim,
                args.pooled.gradient + b * args.pooled_dim);
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tbe::cpu {

InteractionKernels interaction_kernels(Simd simd) {
  return {TBE_CHOOSE_TARGET(simd, interact_forward), TBE_CHOOSE_TARGET(simd, interact_backward)};
}

}  // namespace tbe::cpu
#endif
