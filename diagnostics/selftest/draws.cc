#include "diagnostics/selftest/draws.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/names.h"

namespace tbe {
namespace {

constexpr int64_t kKinds = std::ssize(spellings(Sharding{})) - 1;

TableConfig draw_table(Dice& dice, const std::string& name) {
  TableConfig table{
      .name = name,
      .rows = dice.pick<int64_t>({1, 2, 3, 7, 40, 300, 2500}),
      .dim = dice.one_in(2) ? 1 + dice.below(40)
                            : dice.pick<int64_t>({1, 4, 8, 16, 32, 64, 128, 130, 256, 300, 1100}),
      .pooling = dice.pick({Pooling::kSum, Pooling::kMean}),
      .sharding = static_cast<Sharding>(dice.below(kKinds + 1)),
      .init_range = 1};
  table.rows = std::min(table.rows, 40'000 / table.dim);
  for (int64_t f = dice.pick({1, 1, 2, 3}); f > 0; --f)
    table.features.push_back(fmt::format("f{}", f));
  if (dice.one_in(5)) table.padding_id = dice.pick<int64_t>({0, 1, -1});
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

// A trust ratio leaps where a norm reaches zero, as that of a single value often nearly does.
bool has_trust_ratio(const Config& config, const TableConfig& table) {
  return has_trait(table.optimizer_type.value_or(config.optimizer.type), kOwnDecay);
}

void draw_own_optimizer(Dice& dice, DecayMode mode, TableConfig& table) {
  const auto type = static_cast<OptimizerType>(dice.below(std::ssize(names_of_rules())));
  if (!has_trait(type, kOwnDecay) || mode == DecayMode::kNone || mode == DecayMode::kDecouple)
    table.optimizer_type = type;
}

// Either some tables have no pooling, or all have none and the same dim.
void draw_unpooled(Dice& dice, std::vector<TableConfig>& tables) {
  const bool all = dice.one_in(2);
  for (TableConfig& table : tables) {
    if (!all && dice.one_in(2)) continue;
    table.pooling = Pooling::kNone;
    table.dim = std::min<int64_t>((all ? tables[0] : table).dim, 130);
  }
}

void draw_storage(Dice& dice, const ScenarioOptions& options, Config& config) {
  const uint64_t first = (options.seed / 32 + options.seed % 32) % 12;
  for (TableConfig& table : config.tables) {
    // The kernels have a shorter path for when all tables are float32 and uncached.
    const uint64_t kind = &table == config.tables.data() || options.every_kind ? first
                          : first % 4 == 0 || dice.one_in(2)                   ? 0
                                                                               : dice.below(12);
    table.precision = static_cast<Precision>(kind % 4);
    if (table.sharding == Sharding::kColumn && table.precision == Precision::kInt8)
      table.precision = Precision::kBf16;
    table.placement = static_cast<Placement>(kind / 4);
    table.stochastic_rounding = !dice.one_in(4);
  }
  config.cache = {dice.pick({CacheAlgorithm::kLru, CacheAlgorithm::kLfu}),
                  dice.pick({0.0, 0.1, 0.5, 1.0})};
}

void draw_key_settings(Dice& dice, TableConfig& table) {
  table.ids = Ids::kKey;
  table.rows = dice.pick({0, 0, 1, 5, 20, 70});
  table.dim = std::min<int64_t>(table.dim, 130);
  table.min_count = dice.pick({1, 1, 2, 5});
  table.count_memory = 4 << 20;
  table.eviction = dice.pick({Eviction::kLru, Eviction::kLfu});
  table.expire_steps = dice.pick({0, 0, 1, 2});
  if (table.sharding == Sharding::kReplicated) table.sharding = Sharding::kRow;
  if (table.sharding == Sharding::kColumn) table.sharding = Sharding::kHost;
}

int64_t draw_key(Dice& dice) {
  return drawn_keys()[dice.below(dice.one_in(3) ? 3 : std::ssize(drawn_keys()))];
}

int64_t draw_id(Dice& dice, int64_t rows, bool may_be_bad) {
  if (may_be_bad && dice.one_in(20))
    return dice.pick<int64_t>({-1, rows, (int64_t{1} << 32) + 1, INT64_MIN});
  return dice.below(dice.one_in(3) ? std::min<int64_t>(rows, 3) : rows);
}

}  // namespace

const std::vector<int64_t>& drawn_keys() {
  static const std::vector<int64_t> keys = [] {
    std::vector<int64_t> all = {INT64_MIN, -1, 0, 1, INT64_MAX};
    for (int64_t i = 1; i < 40; ++i)
      all.insert(all.end(), {i << 32, 1 + i, static_cast<int64_t>(random_bits(1, i))});
    std::ranges::sort(all);
    return all;
  }();
  return keys;
}

Config draw_config(Dice& dice, const ScenarioOptions& options) {
  const uint64_t seed = options.seed;
  Config config{.seed = dice.below(1000), .runtime = options.runtime};
  for (int64_t t = options.every_kind ? kKinds : 1 + dice.below(4); t > 0; --t) {
    TableConfig& table = config.tables.emplace_back(draw_table(dice, fmt::format("t{}", t)));
    if (!options.every_kind) continue;
    table.sharding = static_cast<Sharding>(t);
    table.rows = std::min<int64_t>(table.rows, 300);
    table.dim = std::min<int64_t>(table.dim, 24);
    table.features.resize(t == 1 + static_cast<int64_t>(seed % kKinds) ? table.features.size() : 1);
  }
  config.hardware.ranks_per_host = options.every_kind ? 2 : dice.pick({0, 1, 2, 2, 3});
  if (options.large) config.tables.front().rows = 2;
  const size_t types = names_of_rules().size();
  const auto type = static_cast<OptimizerType>(seed % types);
  auto mode = static_cast<DecayMode>(seed / types % 4);
  if (has_trait(type, kOwnDecay) && mode != DecayMode::kNone) mode = DecayMode::kDecouple;
  if (options.runtime.graph_ids == 0 && !options.large && dice.one_in(3))
    draw_unpooled(dice, config.tables);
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
  config.runtime.deduplicate_ids = seed % 3 != 0;
  for (TableConfig& table : config.tables) {
    table.sharding = options.sharding.value_or(table.sharding);
    table.optimizer = draw_overrides(dice);
    if (!options.every_kind && &table != config.tables.data() && dice.one_in(3))
      draw_own_optimizer(dice, mode, table);
    if (options.keys && (&table == config.tables.data() || !dice.one_in(3)))
      draw_key_settings(dice, table);
    if (has_trust_ratio(config, table)) table.dim = std::max<int64_t>(table.dim, 5);
  }
  draw_storage(dice, options, config);
  return config;
}

DrawnInput draw_input(Dice& dice, const Config& config, int64_t samples, bool large) {
  const bool bad_ids = config.runtime.bad_ids != BadIds::kError && dice.one_in(2);
  const bool by_feature = !large && dice.one_in(4);
  DrawnInput input;
  for (const TableConfig& table : config.tables) {
    for (size_t f = 0; f < table.features.size(); ++f) {
      const int64_t longest = large && input.indices.empty() ? 150 : dice.pick({0, 1, 1, 4, 4, 45});
      const int64_t bags = by_feature ? dice.below(samples + 1) : samples;
      const size_t earlier = input.indices.size();
      for (int64_t b = 0; b < bags; ++b) {
        for (int64_t i = dice.below(longest + 1); i > 0; --i)
          input.indices.push_back(table.padding_id && dice.one_in(5) ? table.padding_id.value_or(0)
                                  : table.has_keys()                 ? draw_key(dice)
                                                     : draw_id(dice, table.rows, bad_ids));
        input.offsets.push_back(std::ssize(input.indices));
      }
      const size_t rows = table.pooling == Pooling::kNone ? input.indices.size() - earlier : bags;
      input.gradient.resize(input.gradient.size() + rows * table.dim);
      input.batch_sizes.push_back(bags);
    }
  }
  if (dice.one_in(2)) {
    // Weights that cancel leave only rounding error, which a trust ratio scales to a full step.
    const bool positive = std::ranges::any_of(
        config.tables, [&](const TableConfig& table) { return has_trust_ratio(config, table); });
    input.weights.resize(input.indices.size());
    std::ranges::generate(input.weights, [&] {
      return dice.pick({positive ? 0.5F : -1.0F, 0.0F, 0.25F, 1.0F, 1.5F});
    });
  }
  if (dice.one_in(2)) {
    input.requires_grad.resize(input.batch_sizes.size());
    std::ranges::generate(input.requires_grad, [&] { return dice.pick({0, 1, 1}); });
  }
  if (!by_feature) input.batch_sizes.clear();
  std::ranges::generate(input.gradient, [&] { return dice.signed_unit(); });
  return input;
}

}  // namespace tbe
