// A rank's own gradient, before it goes anywhere: scaled, checked and clipped.

#include "kernels/cuda/quad.h"
#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {
namespace {

TBE_KERNEL check_bags(GradientCheckArgs args) {
  if (args.flag != nullptr && args.weights_flag != nullptr && blockIdx.y == 0 && Group().first == 0)
    atomicMax(args.flag, *args.weights_flag);
  for (int f = blockIdx.y; f < args.lanes.feature_count; f += gridDim.y) {
    const Feature feature = args.lanes.features[f];
    const Conditioning conditioning = args.conditioning(feature.table);
    const Group group(group_size_for_row(feature.dim));
    bool finite = true;
    const FeatureBatch part = args.features[f];
    for (int64_t row = group.first; row < part.rows; row += group.stride) {
      const int64_t at = part.row_start(row);
      const bool drops = args.drops(feature.table, f, row);
      for (Columns columns(group, feature.dim); columns.in_row(); columns.advance()) {
        Quad quad = drops ? Quad() : columns.load(args.gradient + at).times(conditioning.scale);
        for (float& value : quad.at) {
          const float clipped = conditioning.clip(value);
          finite = finite && fabsf(value) < INFINITY && fabsf(args.stretch * clipped) < INFINITY;
          value = clipped;
        }
        if (args.conditioned != nullptr) columns.store(quad, args.conditioned + at);
      }
    }
    if (!finite && args.flag != nullptr) atomicMax(args.flag, f + 1);
  }
}

TBE_KERNEL decide_once(SkipArgs args) {
  if (threadIdx.x == 0) tbe::decide(args);
}

}  // namespace

void CudaKernels::check_gradient(const GradientCheckArgs& args) {
  if (args.most_rows == 0) return;
  launch(device_.queue(),
         {args.most_rows * group_size_for_row(args.lanes.most_dim), args.lanes.feature_count},
         check_bags, args);
}

void CudaKernels::decide(const SkipArgs& args) { launch(device_.queue(), {}, decide_once, args); }

}  // namespace tbe::cuda
