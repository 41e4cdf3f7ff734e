// How the values of each enum are spelled in job files, flags and results.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.h"

namespace tbe {

// Each list is in the order of the enumerators.
constexpr auto spellings(Pooling) { return std::array{"sum", "mean", "none"}; }
constexpr auto spellings(Ids) { return std::array{"hash", "index", "key"}; }
constexpr auto spellings(Eviction) { return std::array{"lru", "lfu"}; }
constexpr auto spellings(Sharding) {
  return std::array{"auto", "table", "row", "replicated", "column", "host"};
}
constexpr auto spellings(Precision) { return std::array{"fp32", "fp16", "bf16", "int8"}; }
constexpr auto spellings(Placement) { return std::array{"resident", "offloaded", "cached"}; }
constexpr auto spellings(CacheAlgorithm) { return std::array{"lru", "lfu"}; }
constexpr auto spellings(OptimizerType) {
#define TBE_NAME(rule, name, traits) name,
  return std::array{TBE_OPTIMIZERS(TBE_NAME) "shampoo"};
#undef TBE_NAME
}
constexpr auto spellings(DecayMode) {
  return std::array{"none", "l2", "decouple", "decouple_global"};
}
constexpr auto spellings(Schedule) { return std::array{"constant", "linear", "cosine"}; }
constexpr auto spellings(Grafting) { return std::array{"sgd", "adagrad", "rmsprop", "adam"}; }
constexpr auto spellings(BackendType) { return std::array{"auto", "cpu", "cuda"}; }
constexpr auto spellings(Simd) { return std::array{"auto", "avx512", "avx2", "neon", "portable"}; }
constexpr auto spellings(BadIds) { return std::array{"error", "skip", "row0"}; }
constexpr auto spellings(HardwarePreset) { return std::array{"auto", "cpu", "h100"}; }
constexpr auto spellings(DataFormat) { return std::array{"auto", "criteo"}; }
constexpr auto spellings(Decimal) { return std::array{"auto", "point", "comma"}; }
constexpr auto spellings(BadRows) { return std::array{"error", "skip"}; }
constexpr auto spellings(FileOrder) { return std::array{"natural", "bytes"}; }
constexpr auto spellings(IdText) { return std::array{"normalized", "literal"}; }
constexpr auto spellings(Numbers) { return std::array{"formatted", "plain"}; }
constexpr auto spellings(HoldoutFrom) { return std::array{"end", "random", "start"}; }
constexpr auto spellings(Derivation) {
  return std::array{"hour", "weekday", "cross", "buckets", "period"};
}
constexpr auto spellings(ModelType) { return std::array{"dlrm", "dcnv2"}; }
constexpr auto spellings(ProductPrecision) { return std::array{"fp32", "tf32", "bf16"}; }
constexpr auto spellings(StopMetric) { return std::array{"logloss", "auc"}; }

template <class Enum>
std::vector<std::string> names_of() {
  constexpr auto kNames = spellings(Enum{});
  return {kNames.begin(), kNames.end()};
}

/// The optimizers that have a rule for rows, and so can train tables.
inline std::vector<std::string> names_of_rules() {
  std::vector<std::string> names = names_of<OptimizerType>();
  names.resize(static_cast<size_t>(OptimizerType::kShampoo));
  return names;
}

template <class Enum>
std::string name_of(Enum value) {
  return spellings(value).at(static_cast<size_t>(value));
}

template <class Enum>
std::optional<Enum> parse_name(std::string_view name) {
  constexpr auto kNames = spellings(Enum{});
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (name == kNames[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

}  // namespace tbe
