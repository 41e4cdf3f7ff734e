// Settings as text: the resolved job file, and the list that ranks compare.
#pragma once

#include <string>
#include <vector>

#include "config/job.h"

namespace tbe {

/// A job file with every key that has an effect. Loading it gives `job` again.
/// With `only`, it leaves out the keys that have other paths.
std::string to_toml(const Job& job, const std::set<std::string>* only = nullptr);

/// These format a value as a job file has it, with quotes and escapes.
std::string toml_string(const std::string& text);
std::string toml_list(const std::vector<std::string>& texts);

/// A warning for each setting that differs from its default and has no effect.
std::vector<std::string> idle_settings(const Config& config);
std::vector<std::string> idle_settings(const OptimizerConfig& optimizer);

/// A `key = value` line for each setting that must be the same on all ranks.
std::vector<std::string> shared_settings(const Config& config);
std::vector<std::string> shared_settings(const OptimizerConfig& optimizer);
std::vector<std::string> shared_settings(const Job& job);

}  // namespace tbe
