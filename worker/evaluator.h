// Holds a model's scores against the labels.
#pragma once

#include <cmath>

#include "job/group_scores.h"
#include "job/scores.h"
#include "worker/input.h"

namespace tbe {

/// Both methods are collective.
class Evaluator {
 public:
  Evaluator(Peers& peers, const Job& job) : peers_(peers) {
    if (!job.data.group.empty()) groups_.emplace(peers);
  }

  void add(const Samples& samples, const std::vector<float>& logits) {
    for (size_t b = 0; b < logits.size(); ++b) {
      if (!std::isnan(samples.labels[b]))
        scores_.add(logits[b], samples.labels[b], samples.weight_of(b));
    }
    if (groups_) groups_->add(samples, logits);
  }

  Evaluation result() {
    Evaluation evaluation =
        scores_.evaluation([this](std::span<double> counts) { peers_.sum(counts); });
    if (groups_) groups_->add_figures_to(evaluation);
    return evaluation;
  }

 private:
  Peers& peers_;
  Scores scores_;
  std::optional<GroupScores> groups_;
};

/// Collective. Scores a run's evaluation data.
inline Evaluation evaluate(Run& run, const RunInput& input) {
  Evaluator evaluator(run.peers, run.job);
  input.for_batches(run.data.eval, batches_per_epoch(run.job, run.data.eval), false,
                    [&](const Samples& samples) {
                      run.activity.enter("evaluating");
                      evaluator.add(samples, run.model->predict(samples));
                    });
  const Evaluation result = evaluator.result();
  if (!std::isfinite(result.logloss)) run.check_loss(result.logloss);
  return result;
}

}  // namespace tbe
