#include "worker/health.h"

#include <algorithm>
#include <cmath>

namespace tbe {

double Losses::base_rate_loss() const {
  const double rate = positives / samples;
  return rate > 0 && rate < 1 ? -rate * std::log(rate) - (1 - rate) * std::log1p(-rate) : 0;
}

Health::Health(bool is_suspect, double loss) : is_suspect_(is_suspect) {
  if (loss > 0) lowest_loss_ = std::min(lowest_loss_, loss);
}

void Health::add_training(const Losses& losses) {
  add_trial(losses);
  if (has_exploded(losses)) return;
  lowest_loss_ = std::min(lowest_loss_, losses.mean());
  since_explosion_.loss += losses.loss;
  since_explosion_.samples += losses.samples;
  since_explosion_.positives += losses.positives;
  is_suspect_ = is_suspect_ && since_explosion_.mean() >= since_explosion_.base_rate_loss();
}

void Health::add_trial(const Losses& losses) {
  if (!has_exploded(losses)) return;
  is_suspect_ = true;
  since_explosion_ = {};
}

// Clearly worse than a coin or, where one label is rare, than both its own past and twice the base
// rate's loss. A new model is on its way down, and data that gets harder moves the base rate too.
bool Health::has_exploded(const Losses& losses) const {
  const double usual =
      std::min(std::numbers::ln2, std::max(lowest_loss_, 2 * losses.base_rate_loss()));
  return losses.mean() > usual + 2 / std::sqrt(losses.samples);
}

}  // namespace tbe
