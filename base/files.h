// Files whose every read and write is checked. A failure throws SystemError, with the path.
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
  /// Opens a file for reading. Returns nullopt if there is no such file.
  static std::optional<File> open(const std::filesystem::path& path);
  /// Opens a file for `try_lock`. Returns nullopt if it cannot be opened.
  static std::optional<File> open_to_lock(const std::filesystem::path& path);
  /// These three open a file for `append`. A log is created if it is missing, and may also be read.
  static File open_log(const std::filesystem::path& path);
  static File open_stream(const std::filesystem::path& path);
  static File standard_output(const std::filesystem::path& name);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  /// Sets the path that errors name, such as the final path of a temporary file.
  void report_as(std::filesystem::path path) { path_ = std::move(path); }
  enum class Lock : uint8_t { kAcquired, kBusy, kUnsupported };
  /// Locks the file until it is closed, and does not wait.
  Lock try_lock() const;
  int64_t size() const;
  void read(int64_t offset, std::span<char> bytes) const;
  /// Asks the kernel to read these bytes into the page cache in the background.
  void read_ahead(int64_t offset, int64_t bytes) const;

  /// Claims the disk space now, where the file system can, so that a lack of it shows at once.
  void reserve(int64_t bytes) const;
  void write(int64_t offset, std::span<const char> bytes) const;
  void append(std::span<const char> bytes) const;
  /// Like `write`, for a large file that is written in order. It flushes as it goes, so that `sync`
  /// has little left to wait for, and drops the flushed bytes from the page cache.
  void stream(int64_t offset, std::span<const char> bytes);
  void sync() const;

 private:
  File(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  int descriptor_;
  /// `stream` has started the write-back up to the first offset, and finished it up to the second.
  int64_t started_ = 0;
  int64_t written_back_ = 0;
};

[[noreturn]] void refuse_path(std::string_view action, const std::filesystem::path& path,
                              int error);

/// Returns nullopt if there is no such file.
std::optional<std::string> read_text(const std::filesystem::path& path);
/// Returns the first `bytes` bytes at most, or "" unless the path is a readable regular file.
std::string start_of(const std::filesystem::path& path, size_t bytes);

/// The entries of a folder, in no order. Empty if there is no such folder.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// A hash that changes when the file is written or replaced. It is 0 if there is no such file.
uint64_t signature_of(const std::filesystem::path& path);

/// Each syncs the folder that it changes, so that the change survives a crash.
void sync_folder(const std::filesystem::path& folder);
void make_folders(const std::filesystem::path& folder);
void move(const std::filesystem::path& from, const std::filesystem::path& to);

/// Throws ConfigError unless this rank sees a path that rank 0 has made, well within the timeout.
void expect_shared(const std::filesystem::path& path, double timeout_seconds);

/// Hexadecimal digits from the kernel's random source.
std::string random_hex(size_t digits);

/// Raises this process's limit on open files as far as it may, since each rank needs a descriptor.
void allow_many_files();

}  // namespace tbe
