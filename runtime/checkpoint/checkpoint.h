// Saves and loads the state of a job. Both are collective. They throw the same error on all ranks,
// of the kinds that manifest.h gives, and all ranks must see the folder.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/live_arrays.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/step.h"

namespace tbe {

struct SaveOptions {
  /// Earlier checkpoints go once the new one is on the disk, until this many are left.
  int64_t keep = 1;
  Changes changes{};
  /// What a trainer has beside the tables.
  std::optional<int64_t> step{};
  std::string trainer = "null";
  std::vector<LiveArray> arrays{};
  int64_t chunk_bytes = 1 << 20;
};

struct Checkpoint {
  std::filesystem::path path;
  Manifest manifest;
};

/// Adds one to the shelf. A failure leaves the shelf as it was.
Checkpoint save_checkpoint(Step& step, const std::filesystem::path& shelf,
                           const SaveOptions& options);

struct LoadOptions {
  std::vector<LiveArray> arrays{};
  /// Throws ConfigError to refuse a checkpoint, before anything has changed.
  std::function<void(const Manifest&)> check = [](const Manifest&) {};
  /// Reads it twice, so that damage changes nothing. Otherwise the state is undefined after an
  /// error.
  bool verifies_first = false;
  /// The step count goes on, for Adam, while schedules and the count of skips begin anew.
  bool as_new_job = false;
};

struct Loaded {
  Checkpoint checkpoint;
  /// Later ones that were passed over, and a warning for each.
  std::vector<std::filesystem::path> damaged{};
  std::vector<std::string> warnings{};
};

/// Takes the latest sound one that `find_checkpoints(path)` gives. It leaves `changes` to the
/// caller.
Loaded load_checkpoint(Step& step, const std::filesystem::path& path, const LoadOptions& options);

}  // namespace tbe
