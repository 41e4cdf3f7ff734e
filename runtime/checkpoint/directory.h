// A folder of checkpoints. Each is a folder such as `000012-step-3000`, whose first number counts
// the saves. The name gives the order, and the contents tell a checkpoint from a user's own folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.h"

namespace tbe {

/// Why a checkpoint has been renamed, so that it is neither loaded, counted nor deleted.
enum class SetAside { kDamaged, kDiverged };

/// One listing of the folder. It is empty if the folder does not exist.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  /// Lists them, sound or not, the latest first. It looks into each, and stops once it has `most`.
  std::vector<std::filesystem::path> checkpoints(size_t most = SIZE_MAX) const;
  /// How many entries are named like checkpoints.
  int64_t named_like_checkpoints() const { return std::ssize(numbered_); }
  bool has_damaged() const;

  /// Deletes what killed saves have left.
  void remove_stale_temporaries() const;
  /// Makes a finished folder the latest checkpoint, in one step, and returns its path.
  std::filesystem::path publish(const std::filesystem::path& finished, int64_t step);

 private:
  struct Entry {
    int64_t serial;
    std::string name;
  };

  std::filesystem::path path_;
  /// The highest serial first.
  std::vector<Entry> numbered_;
  std::vector<Entry> set_aside_;
  std::vector<std::string> hidden_;
};

/// The checkpoints of what a user names: their folder, a run's folder or one of them. Throws
/// InputError if there is none.
std::vector<std::filesystem::path> find_checkpoints(const std::filesystem::path& path);

/// Tells by its name.
bool is_of_step(const std::filesystem::path& checkpoint, int64_t step);

void set_aside(const std::filesystem::path& checkpoint, SetAside reason);

/// Moves a checkpoint into the folder `trash`. Any file that its user has put into it stays.
void discard(const std::filesystem::path& checkpoint, const Manifest& manifest,
             const std::filesystem::path& trash);

}  // namespace tbe
