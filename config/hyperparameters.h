// The numbers of an optimizer that a table may override and a running job may change.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>

#include "tbe/config.h"

namespace tbe {

inline bool has_stamps(const OptimizerConfig& config) {
  return config.weight_decay_mode == DecayMode::kDecoupleGlobal;
}

/// Returns why a key of global decay has no effect, or null if it has one.
inline const char* unless_global(const OptimizerConfig& config) {
  return has_stamps(config) ? nullptr : R"(weight_decay_mode is not "decouple_global")";
}

struct Hyperparameter {
  const char* key;
  double OptimizerConfig::* value;
  std::optional<double> Hyperparameters::* change;
  /// Only optimizers with this trait use the hyperparameter.
  unsigned trait = 0;
  double max = std::numeric_limits<float>::max();
  double min = 0;

  /// Returns why the hyperparameter has no effect, or null if it has one.
  const char* unused(const OptimizerConfig& config) const {
    if (value == &OptimizerConfig::decay_lower_bound) return unless_global(config);
    if (value == &OptimizerConfig::eps && config.type == OptimizerType::kShampoo &&
        config.grafting == Grafting::kSgd)
      return R"(the grafting is "sgd")";
    return has_trait(config.type, trait) ? nullptr : "this optimizer does not use it";
  }

  /// The same for an optimizer that these tables share, some of which may have a type of their own.
  const char* unused(OptimizerConfig shared, std::span<const TableConfig> tables) const {
    const OptimizerType usual = shared.type;
    for (const TableConfig& table : tables) {
      shared.type = table.optimizer_type.value_or(usual);
      if (unused(shared) == nullptr) break;
    }
    return unused(shared);
  }
};

#define TBE_MEMBERS(key) #key, &OptimizerConfig::key, &Hyperparameters::key
constexpr auto kHyperparameters = std::to_array<Hyperparameter>({
    {TBE_MEMBERS(learning_rate)},
    // Zero would make the first update of a row with no gradient 0 / 0.
    {TBE_MEMBERS(eps), kUsesEps, std::numeric_limits<float>::max(), 1e-30},
    {TBE_MEMBERS(beta1), kUsesBetas, 0.9999999},
    {TBE_MEMBERS(beta2), kUsesBetas, 0.9999999},
    {TBE_MEMBERS(momentum), kUsesMomentum, 0.9999999},
    {TBE_MEMBERS(eta), kUsesEta},
    {TBE_MEMBERS(weight_decay)},
    {TBE_MEMBERS(decay_lower_bound), 0, 1},
    {TBE_MEMBERS(max_norm)},
    {TBE_MEMBERS(gradient_scale)},
    {TBE_MEMBERS(max_gradient)},
});
#undef TBE_MEMBERS

inline OptimizerConfig changed(OptimizerConfig config, const Hyperparameters& change) {
  for (const Hyperparameter& each : kHyperparameters)
    config.*each.value = (change.*each.change).value_or(config.*each.value);
  return config;
}

/// The table's optimizer: the shared one, with the table's own type and overrides.
inline OptimizerConfig optimizer_of(const OptimizerConfig& shared, const TableConfig& table) {
  OptimizerConfig own = changed(shared, table.optimizer);
  own.type = table.optimizer_type.value_or(shared.type);
  return own;
}

/// Whether any table scales or clips its gradient.
inline bool conditions_gradients(const Config& config) {
  return std::ranges::any_of(config.tables, [&](const TableConfig& table) {
    return table.optimizer.gradient_scale.value_or(config.optimizer.gradient_scale) != 1 ||
           table.optimizer.max_gradient.value_or(config.optimizer.max_gradient) > 0;
  });
}

inline Hyperparameters changed(Hyperparameters overrides, const Hyperparameters& change) {
  for (const Hyperparameter& each : kHyperparameters) {
    if (change.*each.change) overrides.*each.change = change.*each.change;
  }
  return overrides;
}

}  // namespace tbe
