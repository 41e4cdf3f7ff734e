#include "diagnostics/selftest/draws.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/names.h"

namespace tbe {
namespace {

TableConfig draw_table(Dice& dice, const std::string& name) {
  TableConfig table{
      .name = name,
      .rows = dice.pick<int64_t>({1, 2, 3, 7, 40, 300, 2500}),
      .dim = dice.one_in(2) ? 1 + dice.below(40)
                            : dice.pick<int64_t>({1, 4, 8, 16, 32, 64, 128, 130, 256, 300, 1100}),
      .pooling = dice.pick({Pooling::kSum, Pooling::kMean}),
      .sharding = dice.pick({Sharding::kAuto, Sharding::kTable, Sharding::kRow}),
      .init_range = 1};
  table.rows = std::min(table.rows, 40'000 / table.dim);
  for (int64_t f = dice.pick({1, 1, 2, 3}); f > 0; --f)
    table.features.push_back(fmt::format("f{}", f));
  return table;
}

Hyperparameters draw_overrides(Dice& dice) {
  const auto sometimes = [&](double value) {
    return dice.one_in(5) ? std::optional(value) : std::nullopt;
  };
  return {.learning_rate = sometimes(dice.pick({0.0, 0.1})),
          .eps = sometimes(0.2),
          .beta1 = sometimes(0.7),
          .momentum = sometimes(0.2),
          .max_norm = sometimes(1.5),
          .gradient_scale = sometimes(0.25),
          .max_gradient = sometimes(0.125)};
}

void draw_storage(Dice& dice, uint64_t seed, Config& config) {
  const uint64_t first = (seed / 32 + seed % 32) % 12;
  for (TableConfig& table : config.tables) {
    // The kernels have a shorter path for when all tables are float32 and uncached.
    const uint64_t kind = &table == config.tables.data()     ? first
                          : first % 4 == 0 || dice.one_in(2) ? 0
                                                             : dice.below(12);
    table.precision = static_cast<Precision>(kind % 4);
    table.placement = static_cast<Placement>(kind / 4);
    table.stochastic_rounding = !dice.one_in(4);
  }
  config.cache = {dice.pick({CacheAlgorithm::kLru, CacheAlgorithm::kLfu}),
                  dice.pick({0.0, 0.1, 0.5, 1.0})};
}

int64_t draw_id(Dice& dice, int64_t rows, bool may_be_bad) {
  if (may_be_bad && dice.one_in(20))
    return dice.pick<int64_t>({-1, rows, (int64_t{1} << 32) + 1, INT64_MIN});
  return dice.below(dice.one_in(3) ? std::min<int64_t>(rows, 3) : rows);
}

}  // namespace

Config draw_config(Dice& dice, const ScenarioOptions& options) {
  const uint64_t seed = options.seed;
  Config config{.seed = dice.below(1000), .runtime = options.runtime};
  for (int64_t t = dice.below(4); t >= 0; --t)
    config.tables.push_back(draw_table(dice, fmt::format("t{}", t)));
  if (options.large) config.tables.front().rows = 2;
  const size_t types = names_of_rules().size();
  const auto type = static_cast<OptimizerType>(seed % types);
  auto mode = static_cast<DecayMode>(seed / types % 4);
  if (has_trait(type, kOwnDecay) && mode != DecayMode::kNone) mode = DecayMode::kDecouple;
  for (TableConfig& table : config.tables) {
    table.sharding = options.sharding.value_or(table.sharding);
    table.optimizer = draw_overrides(dice);
    // A trust ratio leaps where a norm reaches zero, as that of a single value often nearly does.
    if (has_trait(type, kOwnDecay)) table.dim = std::max<int64_t>(table.dim, 5);
  }
  if (options.runtime.graph_ids == 0 && !options.large && dice.one_in(5)) {
    const int64_t dim = std::min<int64_t>(config.tables[0].dim, 130);
    for (TableConfig& table : config.tables) {
      table.pooling = Pooling::kNone;
      table.dim = dim;
    }
  }
  // With a tiny eps, the update of a gradient that rounds to nearly zero could take either sign.
  config.optimizer = {
      .type = type,
      .learning_rate = dice.pick({0.03, 0.2}),
      .eps = dice.pick({0.05, 0.5}),
      .beta1 = dice.pick({0.5, 0.9}),
      .beta2 = dice.pick({0.9, 0.999}),
      .momentum = dice.pick({0.0, 0.9}),
      .eta = 0.3,
      .weight_decay = mode == DecayMode::kNone ? 0 : dice.pick({0.02, 0.7}),
      .weight_decay_mode = mode,
      .decay_start_step = dice.pick({0, 0, 3}),
      .decay_lower_bound = dice.pick({0.0, 0.0, 0.97}),
      .decay_untouched = !dice.one_in(3),
      .max_norm = dice.pick({0.0, 0.0, 0.0, 3.0}),
      .warmup_steps = dice.pick({0, 3}),
      .schedule = dice.pick({Schedule::kConstant, Schedule::kLinear, Schedule::kCosine}),
      .total_steps = dice.pick({kScenarioSteps - 1, kScenarioSteps + 2}),
      .end_factor = dice.pick({0.0, 0.3})};
  config.runtime.bad_ids = dice.pick({BadIds::kError, BadIds::kSkip, BadIds::kRow0});
  config.runtime.deduplicate_ids = seed % 3 != 0 && config.tables[0].pooling != Pooling::kNone;
  draw_storage(dice, seed, config);
  return config;
}

DrawnInput draw_input(Dice& dice, const Config& config, int64_t output_dim, int64_t samples,
                      bool large) {
  const bool bad_ids = config.runtime.bad_ids != BadIds::kError && dice.one_in(2);
  DrawnInput input;
  for (const TableConfig& table : config.tables) {
    for (size_t f = 0; f < table.features.size(); ++f) {
      const int64_t longest = large && input.indices.empty() ? 150 : dice.pick({0, 1, 1, 4, 4, 45});
      for (int64_t b = 0; b < samples; ++b) {
        for (int64_t i = dice.below(longest + 1); i > 0; --i)
          input.indices.push_back(draw_id(dice, table.rows, bad_ids));
        input.offsets.push_back(std::ssize(input.indices));
      }
    }
  }
  const bool unpooled = config.tables[0].pooling == Pooling::kNone;
  if (!unpooled && dice.one_in(2)) {
    // Weights that cancel leave only rounding error, which a trust ratio scales to a full step.
    const float least = has_trait(config.optimizer.type, kOwnDecay) ? 0.5F : -1.0F;
    input.weights.resize(input.indices.size());
    std::ranges::generate(input.weights,
                          [&] { return dice.pick({least, 0.0F, 0.25F, 1.0F, 1.5F}); });
  }
  if (samples > 0 && dice.one_in(2)) {
    input.requires_grad.resize((input.offsets.size() - 1) / samples);
    std::ranges::generate(input.requires_grad, [&] { return dice.pick({0, 1, 1}); });
  }
  input.gradient.resize((unpooled ? std::ssize(input.indices) : samples) * output_dim);
  std::ranges::generate(input.gradient, [&] { return dice.signed_unit(); });
  return input;
}

}  // namespace tbe
