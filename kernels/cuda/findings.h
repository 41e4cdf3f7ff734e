// How the routing kernels report on a batch. For .cu files only.
#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.h"

namespace tbe::cuda {

__device__ inline void report_bad_offsets(Findings* findings) {
  atomicAdd(&findings->bad_offsets, 1);
}

/// All threads of a grid call this.
__device__ inline void check_ends(const RouteArgs& args, Findings* findings) {
  if (blockIdx.y == 0 && Group().first == 0 &&
      (args.offsets[0] != 0 || args.offsets[args.bag_count] != args.id_count))
    report_bad_offsets(findings);
}

__device__ inline void report_bad_ids(const RouteArgs& args, Findings* findings, int32_t table,
                                      uint32_t count) {
  if (count == 0) return;
  atomicAdd(&findings->bad_ids, count);
  atomicAdd(&args.tallies[table].bad_ids, count);
}

__device__ inline void check_weight(const RouteArgs& args, int32_t feature, int64_t place) {
  if (!(fabsf(args.weights[place]) < INFINITY)) atomicMax(args.bags.weights_flag, feature + 1);
}

}  // namespace tbe::cuda
