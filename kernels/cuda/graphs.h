// Forward and backward of one rank as two CUDA graphs, each captured once.
//
// A graph fixes its launches and their arguments. These are made for the capacity, and the kernels
// find all else in device memory: the hyperparameters and clocks, and in the blocks the true counts
// and the addresses of the ids and vectors.
#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/kernels.h"

namespace tbe::cuda {

/// All work must be of the same tables on one rank.
class Graphs {
 public:
  Graphs(Device& device, GraphCapacity capacity)
      : capacity_(capacity), blocks_(device), updater_(device) {}

  /// `array` is the caller's. The graphs' kernels may count on its alignment.
  bool fit(const LookupBatch& work, const float* array) const {
    return capacity_.ids > 0 && !work.accumulated && !work.weighted && work.ids <= capacity_.ids &&
           work.most_pieces <= capacity_.samples &&
           (!work.whole_quads || reinterpret_cast<uintptr_t>(array) % 16 == 0);
  }

  void pool(const Queue& queue, const LookupBatch& work, float* output);
  void update(const Queue& queue, const Optimizers& optimizers, const LookupBatch& work,
              const float* gradient);

  int64_t replays() const { return replays_; }

 private:
  LookupBatch at_capacity(LookupBatch work);
  float* origin() const { return reinterpret_cast<float*>(blocks_.data()); }
  void replay(const Queue& queue, const Graph& graph, const LookupBatch& work, const float* array);

  GraphCapacity capacity_;
  /// Of its own, so that a larger batch never moves what the graphs point to.
  Buffer<Block> blocks_;
  Updater updater_;
  Graph forward_;
  Graph backward_;
  int64_t replays_ = 0;
};

}  // namespace tbe::cuda
