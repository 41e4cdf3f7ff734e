// Random settings and batches.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/random.h"
#include "diagnostics/selftest/scenario.h"
#include "tbe/embeddings.h"

namespace tbe {

/// The steps in a scenario, which the learning-rate schedules are drawn to fit.
constexpr int kScenarioSteps = 6;

/// All ranks make the same draws, so each knows the batches of the others.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(random_bits(0, seed)) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_bits(key_, drawn_++) % count); }
  bool one_in(int64_t count) { return below(count) == 0; }
  // Sums of these are exact. Otherwise hundreds that nearly cancel would leave mostly rounding,
  // which the Adagrads magnify.
  float signed_unit() { return static_cast<float>(below(513) - 256) / 256; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

 private:
  uint64_t key_;
  int64_t drawn_ = 0;
};

struct DrawnInput {
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets = {0};
  std::vector<float> gradient;

  std::vector<float> weights;
  std::vector<int32_t> requires_grad;
  std::vector<int64_t> batch_sizes;

  Batch batch() const { return {indices, offsets, weights, requires_grad, batch_sizes}; }
};

/// Any 32 consecutive seeds cover each optimizer with each kind of decay that it takes, and 384
/// cover each of those with each precision and placement of the first table.
Config draw_config(Dice& dice, const ScenarioOptions& options);
DrawnInput draw_input(Dice& dice, const Config& config, int64_t samples, bool large);
/// All keys that a batch may have for a key table, in ascending order.
const std::vector<int64_t>& drawn_keys();

}  // namespace tbe
