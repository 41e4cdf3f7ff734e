// A benchmark's results as lines of text.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace tbe {

using BenchResult = nlohmann::ordered_json;
using BenchResults = std::vector<BenchResult>;

/// The heading for all results that share this one's hardware and settings.
std::string heading_of(const BenchResult& result, const std::string& hardware);
std::string lines_of(const BenchResult& result);

}  // namespace tbe
