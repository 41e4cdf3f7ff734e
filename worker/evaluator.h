// Scores a run's evaluation data.
#pragma once

#include <cmath>

#include "worker/input.h"

namespace tbe {

/// Collective.
inline Evaluation evaluate(Run& run, const RunInput& input) {
  Scores scores;
  input.for_batches(run.data.eval, batches_per_epoch(run.job, run.data.eval), false,
                    [&](const Samples& samples) {
                      run.activity.enter("evaluating");
                      const std::vector<float> logits = run.model->predict(samples);
                      for (size_t b = 0; b < logits.size(); ++b)
                        scores.add(logits[b], samples.labels[b]);
                    });
  const Evaluation result =
      scores.evaluation([&](std::span<double> counts) { run.peers.sum(counts); });
  if (!std::isfinite(result.logloss)) run.check_loss(result.logloss);
  return result;
}

}  // namespace tbe
