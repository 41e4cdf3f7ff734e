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
#include "runtime/checkpoint/retention.h"
#include "runtime/step/step.h"

namespace tbe {

struct SaveOptions {
  /// Earlier checkpoints go once the new one is on the disk, until this many sound ones are left.
  int64_t keep = 1;
  /// Whether the model may be diverging. Unless the caller knows, a skipped last update shows that.
  /// Values that are not finite always do.
  std::optional<bool> suspect{};
  Changes changes{};
  std::string notes{};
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

struct Saved {
  Checkpoint checkpoint;
  /// Of earlier checkpoints that are damaged, or could not be deleted.
  std::vector<std::string> warnings{};
};

/// Adds one to the folder. A failure leaves the folder as it was.
Saved save_checkpoint(Step& step, const std::filesystem::path& folder, KnownCheckpoints& known,
                      const SaveOptions& options);

/// Throws ConfigError if the folder's disk has no room for one, with these arrays beside the
/// tables.
void check_room_for_checkpoint(Step& step, const std::filesystem::path& folder,
                               const std::vector<LiveArray>& arrays);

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
Loaded load_checkpoint(Step& step, const std::filesystem::path& path, KnownCheckpoints& known,
                       const LoadOptions& options);

}  // namespace tbe
