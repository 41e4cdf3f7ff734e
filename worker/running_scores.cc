#include "worker/running_scores.h"

#include <cmath>

namespace tbe {

void RunningScores::expect(const Samples& part, int64_t samples) {
  if (spares_.empty())
    spares_.push_back(
        {{}, {}, 1, Buffer<float>(device_, 0, Memory::kStaging), device_.make_event()});
  Part& next = parts_.emplace_back(std::move(spares_.back()));
  spares_.pop_back();
  next.labels = part.labels;
  next.weights = part.weights;
  next.fading = std::exp(-static_cast<double>(samples) / span_);
}

void RunningScores::add(const float* logits) {
  Part& part = parts_[scored_++];
  device_.copy(part.logits.reserve(part.labels.size()), logits, part.labels.size() * sizeof(float),
               Stream::kCompute);
  part.copied->record(Stream::kCompute);
  while (scored_ > 0 && parts_.front().copied->passed()) count_first();
}

void RunningScores::count_first() {
  Part& part = parts_.front();
  histogram_.fade(part.fading);
  for (size_t b = 0; b < part.labels.size(); ++b)
    histogram_.add(part.logits.data()[b], part.labels[b],
                   part.weights.empty() ? 1 : part.weights[b]);
  spares_.push_back(std::move(part));
  parts_.pop_front();
  --scored_;
}

ScoreHistogram& RunningScores::histogram() {
  if (scored_ > 0) device_.wait(Stream::kCompute);
  while (scored_ > 0) count_first();
  return histogram_;
}

}  // namespace tbe
