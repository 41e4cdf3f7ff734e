// Files whose every read and write is checked. What the machine refuses throws SystemError, with
// the path.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tbe {

class File {
 public:
  /// Replaces any file of that name, and does not follow a link there.
  static File create(const std::filesystem::path& path, mode_t mode = 0666);
  /// For reading. None if there is no such file.
  static std::optional<File> open(const std::filesystem::path& path);
  /// For `try_lock`. None if it cannot be opened.
  static std::optional<File> open_to_lock(const std::filesystem::path& path);
  /// These three are for `append`. A log is made if it is missing, and may also be read.
  static File open_log(const std::filesystem::path& path);
  static File open_stream(const std::filesystem::path& path);
  static File standard_output(const std::filesystem::path& name);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  /// Messages then give this path, such as the one that a temporary file is to get.
  void report_as(std::filesystem::path path) { path_ = std::move(path); }
  /// Locks it until it is closed. False if another holds it, or if the file system has no locks.
  bool try_lock() const;
  int64_t size() const;
  void read(int64_t offset, std::span<char> bytes) const;
  /// Has the disk fetch them meanwhile.
  void read_ahead(int64_t offset, int64_t bytes) const;

  /// Claims the disk space now, where the file system can, so that a lack of it shows at once.
  void reserve(int64_t bytes) const;
  void write(int64_t offset, std::span<const char> bytes) const;
  void append(std::span<const char> bytes) const;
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
  int64_t written_back_ = 0;
};

[[noreturn]] void refuse_path(std::string_view action, const std::filesystem::path& path,
                              int error);

/// None if there is no such file.
std::optional<std::string> read_text(const std::filesystem::path& path);
/// At most so many of its first bytes. Empty unless it is a regular file that can be read.
std::string start_of(const std::filesystem::path& path, size_t bytes);

/// The entries of a folder, in no order. Empty if there is no such folder.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// Changes when the file is written or another takes its name. It is 0 if there is no such file.
uint64_t signature_of(const std::filesystem::path& path);

/// Each syncs the folder that it changes, so that the change survives a crash.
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
