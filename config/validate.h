// What makes settings valid, whether they came from a file or were built in code.
#pragma once

#include <string>
#include <vector>

#include "config/hyperparameters.h"
#include "config/job.h"
#include "tbe/error.h"

namespace tbe {

/// A ConfigError that knows its key, so that a loader can add where the key was written.
class KeyError : public ConfigError {
 public:
  KeyError(std::string key, const std::string& problem);
  const std::string& key() const { return key_; }

 private:
  std::string key_;
};

/// Each throws KeyError. A job's schedules may leave `total_steps` to the worker.
void validate(const Config& config);
/// Checks only that each number is in its range, and so needs no tables.
void validate_ranges(const Config& config);
void validate(const OptimizerConfig& optimizer);
void validate(const Job& job);
void validate_shampoo(const OptimizerConfig& optimizer);
/// Refuses an optimizer that cannot update rows.
void check_has_rule(OptimizerType type, const char* key = "optimizer.type");

/// The largest magnitude of a weight that a table can store.
float largest_weight(Precision precision);

/// Throws InputError unless an array of this size is [rows, columns].
void check_size(const char* what, size_t size, int64_t rows, int64_t columns);

/// Throws InputError for an unknown key, and suggests the nearest spelling.
const Hyperparameter& hyperparameter_named(std::string_view key);

/// Each table's optimizer, with its overrides applied. A frozen table has a learning rate of 0.
std::vector<OptimizerConfig> optimizers_of(const Config& config);

/// A table's features, with the default filled in.
std::vector<std::string> features_of(const TableConfig& table);

/// A key table that counts the uses of its keys must see each one, and so is left out.
inline bool deduplicates(const RuntimeConfig& runtime, const TableConfig& table) {
  return runtime.deduplicate_ids && !(table.has_keys() && table.min_count > 1);
}

}  // namespace tbe
