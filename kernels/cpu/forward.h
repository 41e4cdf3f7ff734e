// Shares out the passes over a batch's pieces among the threads.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

namespace tbe::cpu {

class Forward {
 public:
  explicit Forward(Device& device) : terms_(device) {}

  void run(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work, float* output,
           float* exchange);
  void weight_gradients(ThreadPool& pool, const SimdKernels& kernels, const LookupBatch& work,
                        const float* gradient, const float* exchange, float* results);

 private:
  template <class Body>
  void share(ThreadPool& pool, const LookupBatch& work, const Body& body);

  /// By block: how many tasks it and all earlier blocks make.
  std::vector<int64_t> task_ends_;
  Buffer<PoolTerm> terms_;
};

}  // namespace tbe::cpu
