// Whether a model may be diverging, told from its losses.
#pragma once

#include <numbers>

namespace tbe {

/// Sums over some samples of all ranks. Their weights are scaled to a mean of 1.
struct Losses {
  double loss = 0;
  double samples = 0;
  double positives = 0;

  static Losses of_weighted(double loss, double samples, double positives, double weight) {
    const double scale = weight > 0 ? samples / weight : 0;
    return {scale * loss, samples, scale * positives};
  }
  double mean() const { return loss / samples; }
  /// The mean loss of giving every sample the rate of positives: the best that a model does which
  /// has learned nothing.
  double base_rate_loss() const;
};

/// A model becomes suspect when its loss explodes. A ruined one still has lucky batches, so it
/// stays suspect until its loss over all samples since then is below that of the base rate.
class Health {
 public:
  Health() = default;
  /// Takes up a model from a checkpoint. `loss` is its latest, or 0 if it has none.
  Health(bool is_suspect, double loss);

  bool is_suspect() const { return is_suspect_; }
  /// Takes the losses of the steps since the last call.
  void add_training(const Losses& losses);
  /// Of a batch that it may have trained on, which so speaks only against it.
  void add_trial(const Losses& losses);

 private:
  bool has_exploded(const Losses& losses) const;

  bool is_suspect_ = false;
  double lowest_loss_ = std::numbers::ln2;
  Losses since_explosion_;
};

}  // namespace tbe
