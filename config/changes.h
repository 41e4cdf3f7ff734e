// Hyperparameters by the paths of their keys, as a running job changes them and a checkpoint holds
// them: `optimizer.eps`, `tables.NAME.eps` or `dense_optimizer.eps`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/job.h"

namespace tbe {

using Changes = std::map<std::string, double>;

/// All hyperparameters that have an effect, except the overrides that a table leaves unset.
Changes hyperparameters_of(const Config& config);
Changes hyperparameters_of(const Job& job);

/// The entries of `after` that are missing or different in `before`.
Changes difference(const Changes& before, const Changes& after);

/// Applies the changes, and ignores keys that the settings lack. The result is not validated.
Config changed(Config config, const Changes& changes);
Job changed(Job job, const Changes& changes);

/// Reads `key=value` as `--set` does. Throws ConfigError unless each key may change, has an effect,
/// and the job is valid with all of them.
Changes parse_changes(const Job& job, const std::vector<std::string>& assignments);

}  // namespace tbe
