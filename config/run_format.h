// Recognizing a run's folder, and what its format version means for the job in it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/job.h"

namespace tbe {

constexpr int kRunFormat = 2;

/// Format 1 had no settings for these rules. A run of that format keeps them for good.
constexpr ReadingRules kRulesOfFormat1 = {FileOrder::kBytes, IdText::kLiteral, Numbers::kPlain};

/// The text of a run's `job.toml`. Its first line states the format.
std::string resolved_job_text(const Job& job);

/// The format that the start of a job file states, or 0 if it is not a run's.
int run_format_of(std::string_view start);

bool holds_resolved_job(const std::filesystem::path& folder);

}  // namespace tbe
