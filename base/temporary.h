// Where output lies until it is whole. All of tbe's temporary files are made here.
#pragma once

#include <filesystem>
#include <optional>

#include "base/files.h"

namespace tbe {

/// A hidden folder that is deleted with all that is left in it. It holds a marker file, which its
/// process keeps locked. That tells one left by a killed process from one in use, and from a
/// user's.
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

/// Deletes it if it is a temporary folder whose process is gone.
void remove_if_stale_temporary(const std::filesystem::path& folder);
/// The same for all entries of `parent`.
void remove_stale_temporaries(const std::filesystem::path& parent);

/// For programs: from now on, a signal that ends the process first deletes its temporary folders.
void remove_temporaries_on_signals();

}  // namespace tbe
