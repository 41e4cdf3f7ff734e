// Temporary folders, which hold output until it is complete. All temporary files are made here.
#pragma once

#include <filesystem>
#include <optional>

#include "base/files.h"

namespace tbe {

/// A hidden folder that is deleted with its contents. It holds a marker file, which its process
/// keeps locked. The marker tells a stale folder from one in use, and from a user's folder.
class TemporaryFolder {
 public:
  /// Throws SystemError.
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::optional<File> marker_;
};

/// Deletes `folder` if it is a temporary folder whose process is gone.
void remove_if_stale_temporary(const std::filesystem::path& folder);
/// Does the same for each entry of `parent`.
void remove_stale_temporaries(const std::filesystem::path& parent);

/// From now on, a signal that ends the process first deletes its temporary folders. Only programs
/// call this, not the library.
void remove_temporaries_on_signals();

}  // namespace tbe
