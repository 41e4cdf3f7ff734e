#include "dense/cpu/interactions.h"

#include <algorithm>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dense/cpu/interactions.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// With the members as the columns of a matrix, one's products with all before it are a weighted
// sum of that matrix's rows, and no vector has to be summed across its lanes.
HWY_INLINE void dots_forward(const DotGroup& group, const int64_t* columns, float* joined,
                             float* matrix) {
  const int64_t members = group.members;
  for (int64_t i = 0; i < members; ++i) {
    for (int64_t k = 0; k < group.dim; ++k) matrix[k * members + i] = joined[columns[i] + k];
  }
  float* dots = joined + group.first_dot;
  for (int64_t i = 1; i < members; dots += i++) {
    const float* member = joined + columns[i];
    for_vectors(i, [&](int64_t j, auto access) HWY_ATTR {
      Vector sum = splat(0);
      for (int64_t k = 0; k < group.dim; ++k) {
        sum = hn::MulAdd(splat(member[k]), access.load(matrix + k * members + j), sum);
      }
      access.store(sum, dots + j);
    });
  }
}

HWY_INLINE void dots_backward(const DotGroup& group, const int64_t* columns, const float* joined,
                              float* gradient) {
  const float* dots = gradient + group.first_dot;
  for (int64_t i = 0; i < group.members; ++i) {
    for_vectors(group.dim, [&](int64_t k, auto access) HWY_ATTR {
      Vector before = access.load(gradient + columns[i] + k);
      Vector after = splat(0);
      for (int64_t j = 0; j < i; ++j) {
        before = hn::MulAdd(splat(dots[i * (i - 1) / 2 + j]), access.load(joined + columns[j] + k),
                            before);
      }
      for (int64_t j = i + 1; j < group.members; ++j) {
        after = hn::MulAdd(splat(dots[j * (j - 1) / 2 + i]), access.load(joined + columns[j] + k),
                           after);
      }
      access.store(before + after, gradient + columns[i] + k);
    });
  }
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
