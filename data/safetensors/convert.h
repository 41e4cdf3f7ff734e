// `tbe convert`: a job's text or Parquet files as sample shards.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "config/job.h"

namespace tbe {

struct Converted {
  int64_t samples = 0;
  int64_t shards = 0;
  /// This file holds the same job, with the sample shards as its data.
  std::filesystem::path job_file{};
  std::vector<std::string> warnings{};
};

/// The folder must be new or empty, and appears whole or not at all. A sample shard ends once it
/// has `shard_bytes`.
Converted convert(const Job& job, const std::filesystem::path& folder,
                  int64_t shard_bytes = 64 << 20);

}  // namespace tbe
