// The commands that read checkpoints. `path` is a run, a folder of checkpoints or one of them.
#pragma once

#include <filesystem>

namespace tbe {

/// Verifies each checkpoint, and describes the latest sound one. Returns 1 if any is not sound.
int inspect(const std::filesystem::path& path, bool json);

/// Exports the tables of the latest sound checkpoint.
void export_latest(const std::filesystem::path& path, const std::filesystem::path& file,
                   bool force);

}  // namespace tbe
