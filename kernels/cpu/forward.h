// Shares out the pooling of a batch among the threads.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

class Forward {
 public:
  explicit Forward(Backend& backend) : decay_(backend) {}

  void run(ThreadPool& pool, const SimdKernels& kernels, const Work& work, float* output,
           float* exchange);

 private:
  /// By block: how many tasks it and all earlier blocks make.
  std::vector<int64_t> task_ends_;
  Buffer<float> decay_;
};

}  // namespace tbe::cpu
