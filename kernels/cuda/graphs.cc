#include "kernels/cuda/graphs.h"

#include "kernels/cuda/table_kernels.h"

namespace tbe::cuda {

void Graphs::pool(const Queue& queue, const LookupBatch& work, float* output) {
  if (!forward_) {
    const LookupBatch full = at_capacity(work);
    forward_ = Graph(queue, [&] { cuda::pool(queue, full, origin(), nullptr); });
  }
  replay(queue, forward_, work, output);
}

void Graphs::update(const Queue& queue, const Optimizers& optimizers, const LookupBatch& work,
                    const float* gradient) {
  if (!backward_) {
    const LookupBatch full = at_capacity(work);
    updater_.reserve(queue, full);
    backward_ = Graph(queue, [&] { updater_.update(queue, optimizers, full, origin(), nullptr); });
  }
  replay(queue, backward_, work, gradient);
}

LookupBatch Graphs::at_capacity(LookupBatch work) {
  work.blocks = blocks_.reserve(work.block_count);
  work.pieces = capacity_.samples * work.block_count;
  work.most_pieces = capacity_.samples;
  work.ids = capacity_.ids;
  work.most_ids = capacity_.ids;
  return work;
}

// The graphs take the caller's array to lie at `origin`, and the blocks make up the difference.
void Graphs::replay(const Queue& queue, const Graph& graph, const LookupBatch& work,
                    const float* array) {
  const intptr_t bytes = reinterpret_cast<intptr_t>(array) - reinterpret_cast<intptr_t>(origin());
  shift_blocks(queue, work, bytes / intptr_t{sizeof(float)}, blocks_.data());
  graph.launch(queue);
  ++replays_;
}

void CudaKernels::pool(const LookupBatch& work, float* output, float* exchange) {
  graphs_.fit(work, output) ? graphs_.pool(device_.queue(), work, output)
                            : cuda::pool(device_.queue(), work, output, exchange);
}

void CudaKernels::update(const Optimizers& optimizers, const LookupBatch& work,
                         const float* gradient, const float* exchange) {
  graphs_.fit(work, gradient)
      ? graphs_.update(device_.queue(), optimizers, work, gradient)
      : updater_.update(device_.queue(), optimizers, work, gradient, exchange);
}

}  // namespace tbe::cuda
