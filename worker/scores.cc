#include "worker/scores.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "dense/logistic.h"

namespace tbe {
namespace {

// The bits of a float rise with it, so their leading ones make bins that are 1 part in 8192 wide,
// for logits up to 64. Bins of the probability would be too coarse where clicks are rare.
size_t bin_of(float logit) {
  constexpr float kFloor = 0x1p-10F;
  constexpr size_t kHalf = Scores::kBins / 2;
  const uint32_t above =
      std::bit_cast<uint32_t>(std::abs(logit) + kFloor) - std::bit_cast<uint32_t>(kFloor);
  const size_t distance = std::min<size_t>(above >> 10, kHalf - 1);
  return logit < 0 ? kHalf - 1 - distance : kHalf + distance;
}

}  // namespace

void Scores::add(float logit, float label) {
  ++sums_[2 * bin_of(logit) + (label > 0 ? 1 : 0)];
  sums_.back() += log_loss(logit, label);
}

Evaluation Scores::evaluation() const {
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (size_t bin = 0; bin < kBins; ++bin) {
    ordered_pairs += sums_[2 * bin + 1] * (negatives + sums_[2 * bin] / 2);
    negatives += sums_[2 * bin];
    positives += sums_[2 * bin + 1];
  }
  Evaluation result{std::nullopt, sums_.back() / (negatives + positives),
                    std::llround(negatives + positives)};
  if (negatives > 0 && positives > 0) result.auc = ordered_pairs / (negatives * positives);
  return result;
}

}  // namespace tbe
