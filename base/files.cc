#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <utility>

#include "base/poll.h"
#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// `stream` starts a write-back every kStreamBytes, and lets the disk fall kLagBytes behind.
constexpr int64_t kStreamBytes = 8 << 20;
constexpr int64_t kLagBytes = 256 << 20;

fs::path folder_of(const fs::path& path) { return fs::absolute(path).parent_path(); }

int writable(int descriptor, const fs::path& path) {
  if (descriptor < 0) refuse_path("write", path, errno);
  return descriptor;
}

}  // namespace

void refuse_path(std::string_view action, const fs::path& path, int error) {
  throw SystemError(fmt::format("cannot {} {}: {}", action, printable(path.string()),
                                std::generic_category().message(error)));
}

File::File(fs::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

File::File(File&& other) noexcept : descriptor_(-1) { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(started_, other.started_);
  std::swap(written_back_, other.written_back_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::create(const fs::path& path, mode_t mode) {
  unlink(path.c_str());
  return {path,
          writable(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), path)};
}

std::optional<File> File::open(const fs::path& path) {
  // Without O_NONBLOCK, a pipe of that name would hang the call.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor >= 0) return File(path, descriptor);
  if (errno != ENOENT && errno != ENOTDIR) refuse_path("read", path, errno);
  return std::nullopt;
}

// NFS locks only a file that is open for writing.
std::optional<File> File::open_to_lock(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  return descriptor < 0 ? std::nullopt : std::optional(File(path, descriptor));
}

File File::open_log(const fs::path& path) {
  return {path,
          writable(::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666), path)};
}

File File::open_stream(const fs::path& path) {
  return {path, writable(::open(path.c_str(), O_WRONLY | O_CLOEXEC), path)};
}

File File::standard_output(const fs::path& name) {
  return {name, writable(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), name)};
}

File::Lock File::try_lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return Lock::kAcquired;
  return errno == EWOULDBLOCK ? Lock::kBusy : Lock::kUnsupported;
}

int64_t File::size() const {
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0) refuse_path("read", path_, errno);
  return facts.st_size;
}

void File::read(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(pread(descriptor_, bytes.data(), bytes.size(), offset));
    if (done <= 0) refuse_path("read", path_, done == 0 ? ENODATA : errno);
    offset += done;
    bytes = bytes.subspan(done);
  }
}

void File::read_ahead(int64_t offset, int64_t bytes) const {
  posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_WILLNEED);
}

void File::reserve(int64_t bytes) const {
  // Past this limit the kernel would send SIGXFSZ.
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(bytes, limit.rlim_cur))
    refuse_path("write", path_, EFBIG);
  if (fallocate(descriptor_, 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT))
    refuse_path(fmt::format("write {} to", format_bytes(static_cast<double>(bytes))), path_, errno);
}

void File::write(int64_t offset, std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    if (done < 0) refuse_path("write", path_, errno);
    offset += done;
    bytes = bytes.subspan(done);
  }
}

void File::append(std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (done < 0) refuse_path("write", path_, errno);
    bytes = bytes.subspan(done);
  }
}

void File::stream(int64_t offset, std::span<const char> bytes) {
  write(offset, bytes);
  const int64_t end = offset + std::ssize(bytes);
  if (end - started_ < kStreamBytes) return;
  sync_file_range(descriptor_, started_, end - started_, SYNC_FILE_RANGE_WRITE);
  started_ = end;
  const int64_t overdue = end - kLagBytes - written_back_;
  if (overdue <= 0) return;
  // An error that this reports is not reported again by fsync.
  if (sync_file_range(
          descriptor_, written_back_, overdue,
          SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0 &&
      errno != ENOSYS && errno != EINVAL && errno != EINTR)
    refuse_path("write", path_, errno);
  posix_fadvise(descriptor_, written_back_, overdue, POSIX_FADV_DONTNEED);
  written_back_ += overdue;
}

void File::sync() const {
  // Some network file systems cannot sync a folder, and need not.
  if (TEMP_FAILURE_RETRY(fsync(descriptor_)) != 0 && errno != EINVAL)
    refuse_path("write", path_, errno);
}

std::optional<std::string> read_text(const fs::path& path) {
  constexpr int64_t kLimit = 256 << 20;
  const std::optional<File> file = File::open(path);
  if (!file) return std::nullopt;
  const int64_t size = file->size();
  if (size > kLimit) refuse_path("read", path, EFBIG);
  std::string text(size, '\0');
  file->read(0, text);
  return text;
}

std::string start_of(const fs::path& path, size_t bytes) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return "";
  std::string start(bytes, '\0');
  start.resize(
      std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return start;
}

// std::filesystem takes several times as long over each entry.
std::vector<std::string> names_in(const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing && errno != ENOENT && errno != ENOTDIR) refuse_path("read", folder, errno);
  std::vector<std::string> names;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..")
      names.emplace_back(name);
  }
  return names;
}

uint64_t signature_of(const fs::path& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return 0;
  uint64_t signature = facts.st_ino;
  for (const int64_t part : {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec})
    signature = signature * 0x9e3779b97f4a7c15 + static_cast<uint64_t>(part);
  return signature;
}

void sync_folder(const fs::path& folder) {
  if (const std::optional<File> opened = File::open(folder)) opened->sync();
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) sync_folder(folder / "..");
  if (error) refuse_path("make the folder", folder, error.value());
}

void move(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) refuse_path("write", to, errno);
  sync_folder(folder_of(to));
}

void expect_shared(const fs::path& path, double timeout_seconds) {
  const auto deadline = deadline_in(std::min(5.0, timeout_seconds / 4));
  while (access(path.c_str(), F_OK) != 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw ConfigError(
          fmt::format("{} is not the folder that rank 0 sees: all hosts must share it",
                      quote(path.parent_path().string())));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    // NFS remembers that a name was missing until its folder is opened anew.
    std::error_code ignored;
    for (fs::path folder = folder_of(path); folder.has_relative_path();
         folder = folder.parent_path())
      const fs::directory_iterator listing(folder, ignored);
  }
}

void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string random_hex(size_t digits) {
  std::string text(digits, '\0');
  if (getentropy(text.data(), digits) != 0) throw SystemError("the kernel gives no random numbers");
  for (char& digit : text) digit = "0123456789abcdef"[digit & 15];
  return text;
}

}  // namespace tbe
