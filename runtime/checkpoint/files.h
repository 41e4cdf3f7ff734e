// Files that must survive a crash. What the machine refuses throws SystemError, with the path.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tbe {

class File {
 public:
  /// Replaces any file of that name, and does not follow a link there.
  static File create(const std::filesystem::path& path, mode_t mode = 0666);
  /// For reading. None if there is no such file.
  static std::optional<File> open(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const;
  void read(int64_t offset, std::span<char> bytes) const;
  /// Has the disk fetch them meanwhile.
  void read_ahead(int64_t offset, int64_t bytes) const;

  /// Claims the disk space now, where the file system can, so that a lack of it shows at once.
  void reserve(int64_t bytes) const;
  void write(int64_t offset, std::span<const char> bytes) const;
  /// For a large file, written in order. The disk keeps pace, so that `sync` has little left to
  /// wait for, and what it has taken leaves the page cache.
  void stream(int64_t offset, std::span<const char> bytes);
  void sync() const;

 private:
  File(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  int descriptor_;
  /// `stream` has handed bytes up to here to the disk, and has seen it take them up to there.
  int64_t started_ = 0;
  int64_t settled_ = 0;
};

[[noreturn]] void refuse_path(std::string_view action, const std::filesystem::path& path,
                              int error);

/// None if there is no such file.
std::optional<std::string> read_text(const std::filesystem::path& path);
/// A reader sees the old text or the new, also after a crash.
void replace_text(const std::filesystem::path& path, std::string_view text, mode_t mode = 0666);

/// Each makes its change of the folder last.
void sync_folder(const std::filesystem::path& folder);
void make_folders(const std::filesystem::path& folder);
void move(const std::filesystem::path& from, const std::filesystem::path& to);

/// Throws ConfigError unless what rank 0 has made shows here too, well within the peers' timeout.
void expect_shared(const std::filesystem::path& path, double timeout_seconds);

/// Hexadecimal digits from the kernel's random source.
std::string random_hex(size_t digits);

/// Raises this process's limit on open files as far as it may, for one of them to each rank.
void allow_many_files();

}  // namespace tbe
