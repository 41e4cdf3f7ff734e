// A folder of checkpoints. Each is a folder such as `000012-step-3000`, whose first number counts
// the saves. One that is being written or deleted has a name that starts with `.draft-`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace tbe {

/// The latest first. It is empty if the folder does not exist.
std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& shelf);

/// The same for what a user names: a shelf, a run's folder or one checkpoint. Throws InputError if
/// there is none.
std::vector<std::filesystem::path> find_checkpoints(const std::filesystem::path& path);

/// Those that `set_aside` has renamed.
std::vector<std::filesystem::path> set_aside_in(const std::filesystem::path& shelf);

/// An empty folder, whose name no other writer has.
std::filesystem::path make_draft(const std::filesystem::path& shelf);
/// Makes a finished draft the latest checkpoint, in one step, and returns its path.
std::filesystem::path publish(const std::filesystem::path& draft, int64_t step);
/// Turns all but the latest `keep` into drafts.
void retire(const std::filesystem::path& shelf, int64_t keep);
/// The files of all drafts, each draft's folder after them.
std::vector<std::filesystem::path> litter_in(const std::filesystem::path& shelf);

/// Renames a damaged one, so that it is neither tried, counted nor deleted.
void set_aside(const std::filesystem::path& checkpoint);

}  // namespace tbe
