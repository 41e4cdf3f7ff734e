// Several runs side by side, for `tbe report`.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tbe {

/// The data of the page: `runs`, each with its `name`, `curves`, `summary` and `eval`; the
/// `settings` in which they differ, each with a value for each run; and whether all had the
/// `same_eval_data`.
nlohmann::json comparison_of(const std::vector<std::filesystem::path>& runs);

/// The main figures of a comparison, for a terminal.
std::string table_of(const nlohmann::json& comparison);

}  // namespace tbe
