// The figures of a job that follows. They come from the scores that the model gives each batch
// before it learns from it, and older batches count ever less.
#pragma once

#include <deque>

#include "data/samples.h"
#include "job/scores.h"
#include "kernels/buffer.h"

namespace tbe {

class RunningScores {
 public:
  /// A sample fades to 1 / e over `span` later ones of all ranks.
  RunningScores(Device& device, int64_t span) : device_(device), span_(static_cast<double>(span)) {}

  /// Takes the labels of a micro-batch. The first of a step gives the `samples` of all ranks.
  void expect(const Samples& part, int64_t samples);
  /// Takes the logits of the earliest that has none, in device memory. The host does not wait.
  void add(const float* logits);

  /// This rank's sums. It waits for the device.
  ScoreHistogram& histogram();

 private:
  struct Part {
    std::vector<float> labels;
    std::vector<float> weights;
    double fading = 1;
    Buffer<float> logits;
    std::unique_ptr<Event> copied;
  };

  void count_first();

  Device& device_;
  double span_;
  /// The first `scored_` of them have their logits on the way.
  std::deque<Part> parts_;
  size_t scored_ = 0;
  std::vector<Part> spares_;
  ScoreHistogram histogram_;
};

}  // namespace tbe
