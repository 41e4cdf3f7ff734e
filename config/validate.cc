#include "config/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>
#include <type_traits>
#include <utility>

#include "base/encoding.h"
#include "base/text.h"
#include "config/names.h"
#include "config/schema.h"

namespace tbe {
namespace {

struct RangeChecker {
  std::string prefix;

  template <class T>
  void field(const char* key, const T& value, const Traits& traits) {
    if constexpr (std::is_arithmetic_v<T>) {
      const auto number = static_cast<double>(value);
      if (number >= traits.min && number <= traits.max) return;
      const std::string limit = number > traits.max   ? fmt::format("at most {}", traits.max)
                                : number < traits.min ? fmt::format("at least {}", traits.min)
                                                      : "a number";
      throw KeyError(prefix + key, fmt::format("must be {}, not {}", limit, value));
    } else if constexpr (std::is_same_v<T, std::optional<double>>) {
      if (value) field(key, *value, traits);
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>> ||
                         std::is_same_v<T, std::vector<double>>) {
      for (const auto each : value) field(key, each, traits);
    }
  }

  template <class T>
  void section(const std::string& key, T& config, const auto&... others) {
    RangeChecker inner{prefix + key + "."};
    describe(inner, config, others...);
  }

  void tables(const std::string& key, auto& configs, const auto&... others) {
    for (size_t i = 0; i < configs.size(); ++i) {
      section(key + "." + table_key(configs[i], i), configs[i], others...);
    }
  }
};

template <class T>
void check_ranges(T config, const std::string& prefix = "") {
  RangeChecker checker{prefix};
  describe(checker, config);
}

void check_names(const std::string& key, const std::vector<std::string>& names) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.empty()) throw KeyError(key, "holds an empty name");
    if (!seen.insert(name).second) throw KeyError(key, fmt::format("names {} twice", quote(name)));
  }
}

void check_key_table(const std::string& key, const TableConfig& table) {
  if (table.sharding == Sharding::kReplicated || table.sharding == Sharding::kColumn) {
    throw KeyError(key + ".sharding",
                   fmt::format(R"(cannot be "{}" for a key table, where one rank decides on each )"
                               R"(key: choose "table", "row" or "host")",
                               name_of(table.sharding)));
  }
  if (!std::has_single_bit(static_cast<uint64_t>(table.count_memory)))
    throw KeyError(key + ".count_memory", R"(must be a power of two, such as "64MiB")");
}

void check_tables(const std::vector<TableConfig>& tables) {
  if (tables.empty()) {
    throw KeyError("tables", "is missing: add a [[tables]] section with name, rows and dim");
  }
  std::set<std::string> names;
  int64_t output_dim = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    const TableConfig& table = tables[i];
    const std::string key = "tables." + table_key(table, i);
    if (table.name.empty()) throw KeyError(key + ".name", "must not be empty");
    if (!names.insert(table.name).second) throw KeyError(key + ".name", "is used by two tables");
    check_names(key + ".features", table.features);
    if (table.init_range > largest_weight(table.precision)) {
      throw KeyError(key + ".init_range",
                     fmt::format("must be at most {} in {}", largest_weight(table.precision),
                                 name_of(table.precision)));
    }
    if (table.sharding == Sharding::kColumn && table.precision == Precision::kInt8) {
      throw KeyError(key + ".sharding",
                     R"(cannot be "column" for an int8 table, whose rows each have one scale)");
    }
    if (table.has_keys()) check_key_table(key, table);
    output_dim += table.dim * std::ssize(features_of(table));
  }
  constexpr int64_t kMaxOutputDim = 1 << 24;
  if (output_dim > kMaxOutputDim) {
    throw KeyError("tables", fmt::format("give {} values a sample, and the limit is {}", output_dim,
                                         kMaxOutputDim));
  }
}

bool takes_decay_mode(const OptimizerConfig& c) {
  return !has_trait(c.type, kOwnDecay) || c.weight_decay_mode == DecayMode::kNone ||
         c.weight_decay_mode == DecayMode::kDecouple;
}

void check_optimizer(const std::string& key, const OptimizerConfig& c) {
  const DecayMode mode = c.weight_decay_mode;
  if (c.weight_decay > 0 && mode == DecayMode::kNone) {
    throw KeyError(
        key + ".weight_decay",
        R"(is set although weight_decay_mode is "none": choose a mode, or remove the decay)");
  }
  if (has_trait(c.type, kOwnDecay)) {
    if (takes_decay_mode(c)) return;
    throw KeyError(
        key + ".weight_decay_mode",
        fmt::format(R"(must be "decouple": {} has its own form of decay)", name_of(c.type)));
  }
  if (mode != DecayMode::kL2 && c.learning_rate * c.weight_decay >= 1) {
    throw KeyError(key + ".weight_decay",
                   fmt::format("times learning_rate is {}, and must be below 1: each step scales "
                               "the weights by one minus that product",
                               c.learning_rate * c.weight_decay));
  }
}

void check_optimizers(const Config& config) {
  check_has_rule(config.optimizer.type);
  check_optimizer("optimizer", config.optimizer);
  for (const TableConfig& table : config.tables) {
    const std::string key = "tables." + table.name;
    const OptimizerConfig own = optimizer_of(config.optimizer, table);
    check_has_rule(own.type, (key + ".optimizer").c_str());
    if (!takes_decay_mode(own)) {
      throw KeyError(key + ".optimizer",
                     fmt::format(R"(= "{}" has its own form of decay, and needs )"
                                 R"(optimizer.weight_decay_mode = "decouple")",
                                 name_of(own.type)));
    }
    check_optimizer(key, own);
  }
}

void check_schedule(const OptimizerConfig& optimizer, const std::string& section = "optimizer") {
  if (optimizer.schedule != Schedule::kConstant && optimizer.total_steps == 0) {
    throw KeyError(section + ".total_steps", fmt::format("is needed: the {} schedule ends there",
                                                         name_of(optimizer.schedule)));
  }
}

void check_dense_optimizer(const std::string& section, const OptimizerConfig& c) {
  if (!has_trait(c.type, kByElement) && c.type != OptimizerType::kShampoo) {
    throw KeyError(section + ".type", fmt::format("cannot be {}: the dense model has no rows",
                                                  quote(name_of(c.type))));
  }
  check_optimizer(section, c);
  for (const auto& [key, set] : {std::pair("max_norm", c.max_norm != 0),
                                 {"gradient_scale", c.gradient_scale != 1},
                                 {"max_gradient", c.max_gradient != 0},
                                 {"decay_start_step", c.decay_start_step != 0},
                                 {"decay_lower_bound", c.decay_lower_bound != 0},
                                 {"decay_untouched", !c.decay_untouched}}) {
    if (set) throw KeyError(section + "." + key, "is for tables only");
  }
}

void check_library(const Config& config) {
  check_tables(config.tables);
  check_optimizers(config);
  if (config.runtime.graph_ids > 0 && any_keys(config.tables))
    throw KeyError("runtime.graph_ids", "cannot serve key tables, whose memory grows");
  if (config.runtime.exchange_precision == Precision::kInt8)
    throw KeyError("runtime.exchange_precision", R"(must be "fp32", "fp16" or "bf16")");
  if (config.runtime.deduplicate_ids && config.runtime.exchange_precision == Precision::kFp16) {
    throw KeyError("runtime.deduplicate_ids",
                   R"(sends sums of gradients, which fp16 may not hold: exchange in "bf16")");
  }
}

void check_data(const Job& job) {
  const DataConfig& data = job.data;
  check_names("data.dense", data.dense);
  if (data.label.empty()) throw KeyError("data.label", "must not be empty");
  if (!is_known_encoding(data.encoding)) {
    throw KeyError("data.encoding", fmt::format("= {} is not known here: iconv -l lists the names",
                                                quote(data.encoding)));
  }
  if (data.holdout > 0 && !data.eval.empty()) {
    throw KeyError("data.holdout", "and data.eval are both set: keep one of them");
  }
  for (const auto& [key, is_set] :
       {std::pair("train.eval_every_steps", job.train.eval_every_steps > 0),
        {"train.patience", job.train.patience > 0},
        {"train.learn_holdout", job.train.learn_holdout}}) {
    if (is_set && !data.follow && data.holdout == 0 && data.eval.empty())
      throw KeyError(key, "needs data to evaluate on: set data.holdout or data.eval");
  }
  const auto refuse_label = [&](const std::string& key, const std::vector<std::string>& columns) {
    if (std::ranges::find(columns, data.label) == columns.end()) return;
    throw KeyError(key, fmt::format("holds the label column {}, which would give the model its "
                                    "own answer",
                                    quote(data.label)));
  };
  refuse_label("data.dense", data.dense);
  for (const TableConfig& table : job.embeddings.tables) {
    refuse_label("tables." + table.name + ".features", features_of(table));
  }
  for (const DerivedConfig& derived : job.derived)
    refuse_label("derived." + derived.name + ".columns", derived.columns);
}

void check_derived(const Job& job, const DerivedConfig& derived) {
  const std::string key = "derived." + derived.name;
  check_names(key + ".columns", derived.columns);
  const bool crosses = derived.type == Derivation::kCross;
  if (crosses ? derived.columns.size() < 2 : derived.columns.size() != 1)
    throw KeyError(key + ".columns", crosses ? "must name two or more" : "must name one column");
  for (const std::string& column : derived.columns) {
    if (const DerivedConfig* other = job.derived_column(column);
        crosses && other != nullptr && other >= &derived)
      throw KeyError(key + ".columns", "names " + quote(column) + ", which must come before it");
  }
  if (std::ranges::adjacent_find(derived.boundaries, std::greater_equal()) !=
      derived.boundaries.end())
    throw KeyError(key + ".boundaries", "must rise");
}

void check_features(const Job& job) {
  const auto names = [](const auto& entries) {
    std::vector<std::string> all(entries.size());
    std::ranges::transform(entries, all.begin(), [](const auto& entry) { return entry.name; });
    return all;
  };
  check_names("scaling", names(job.scaling));
  check_names("derived", names(job.derived));
  for (const DerivedConfig& derived : job.derived) check_derived(job, derived);
  for (const TableConfig& table : job.embeddings.tables) {
    for (const std::string& feature : features_of(table)) {
      const DerivedConfig* derived = job.derived_column(feature);
      if (derived == nullptr || table.ids != Ids::kIndex) continue;
      if (derived->type == Derivation::kCross || table.rows < derived->distinct_ids()) {
        throw KeyError("tables." + table.name + ".ids",
                       fmt::format(R"(= "index" needs a row for each id of {}: choose "key")",
                                   quote(feature)));
      }
    }
  }
}

}  // namespace

KeyError::KeyError(std::string key, const std::string& problem)
    : ConfigError(printable(key) + " " + problem), key_(std::move(key)) {}

void validate_ranges(const Config& config) { check_ranges(config); }

void validate(const Config& config) {
  check_ranges(config);
  check_library(config);
  check_schedule(config.optimizer);
  if (config.runtime.graph_ids > 0 &&
      std::ranges::count(config.tables, Pooling::kNone, &TableConfig::pooling) > 0)
    throw KeyError("runtime.graph_ids", "needs pooled tables");
}

void validate(const OptimizerConfig& optimizer) {
  check_ranges(optimizer, "optimizer.");
  check_has_rule(optimizer.type);
  check_optimizer("optimizer", optimizer);
  check_schedule(optimizer);
}

void validate_shampoo(const OptimizerConfig& optimizer) {
  check_ranges(optimizer, "optimizer.");
  if (optimizer.type != OptimizerType::kShampoo)
    throw KeyError("optimizer.type", R"(must be "shampoo", not )" + quote(name_of(optimizer.type)));
  check_dense_optimizer("optimizer", optimizer);
  check_schedule(optimizer);
}

void check_has_rule(OptimizerType type, const char* key) {
  if (type != OptimizerType::kShampoo) return;
  throw KeyError(key, R"(cannot be "shampoo", which works on whole matrices: it is for )"
                      "dense_optimizer and the Shampoo class");
}

void validate(const Job& job) {
  check_ranges(job);
  check_library(job.embeddings);
  check_dense_optimizer("dense_optimizer", job.dense_optimizer);
  for (const TableConfig& table : job.embeddings.tables) {
    if (table.pooling == Pooling::kNone) {
      throw KeyError(
          "tables." + table.name + ".pooling",
          R"(= "none" is for the library only: the DLRM needs one vector for a feature)");
    }
    if (table.padding_id && table.ids != Ids::kIndex) {
      throw KeyError("tables." + table.name + ".padding_id",
                     R"(needs ids = "index": other tables see only the hash of a cell)");
    }
  }
  if (job.data.follow && job.train.max_steps == 0) {
    check_schedule(job.embeddings.optimizer);
    check_schedule(job.dense_optimizer, "dense_optimizer");
  }
  check_data(job);
  check_features(job);
}

// int8 gets half of float32's range, since a row also stores the distance between two weights.
float largest_weight(Precision precision) {
  constexpr std::array kLargest = {0x1.fffffep127F, 65504.0F, 0x1.fep127F, 0x1p126F};
  return kLargest.at(static_cast<size_t>(precision));
}

void check_size(const char* what, size_t size, int64_t rows, int64_t columns) {
  if (std::cmp_equal(size, rows * columns)) return;
  throw InputError(fmt::format("{} has {} values, and needs {} x {}", what, size, rows, columns));
}

const Hyperparameter& hyperparameter_named(std::string_view key) {
  std::vector<std::string> keys;
  for (const Hyperparameter& each : kHyperparameters) {
    if (key == each.key) return each;
    keys.emplace_back(each.key);
  }
  throw InputError(
      fmt::format("{} is no hyperparameter that can change{}", quote(key), suggestion(key, keys)));
}

std::vector<OptimizerConfig> optimizers_of(const Config& config) {
  std::vector<OptimizerConfig> each(config.tables.size());
  std::ranges::transform(config.tables, each.begin(), [&](const TableConfig& table) {
    OptimizerConfig own = optimizer_of(config.optimizer, table);
    if (table.frozen) own.learning_rate = 0;
    // A key table has no rows that are untouched.
    if (table.has_keys()) own.decay_untouched = true;
    return own;
  });
  return each;
}

std::vector<std::string> features_of(const TableConfig& table) {
  return table.features.empty() ? std::vector{table.name} : table.features;
}

}  // namespace tbe
