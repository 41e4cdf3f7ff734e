#include "kernels/cpu/offload_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "config/text.h"
#include "tbe/error.h"

namespace tbe::cpu {
namespace {

class NamelessFile {
 public:
  explicit NamelessFile(const std::string& folder) {
    std::string name = folder + "/tbe-offload-XXXXXX";
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) {
      const std::string cause = std::generic_category().message(errno);
      throw ConfigError(
          fmt::format("cannot offload tables to {}: {}. Set runtime.offload_folder to a folder "
                      "that may be written to",
                      quote(folder), cause));
    }
    unlink(name.c_str());
  }
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;
  ~NamelessFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  // Returns an error number.
  int reserve(size_t bytes) const {
    // Past this limit the kernel would send SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
      return EFBIG;
    // Btrfs would need fresh blocks for each write. Other file systems ignore this or refuse it.
    if (int flags = 0; ioctl(descriptor_, FS_IOC_GETFLAGS, &flags) == 0) {
      flags |= FS_NOCOW_FL;
      ioctl(descriptor_, FS_IOC_SETFLAGS, &flags);
    }
    int error = EINTR;
    for (int tries = 0; tries < 100 && error == EINTR; ++tries)
      error = posix_fallocate(descriptor_, 0, static_cast<off_t>(bytes));
    return error;
  }

 private:
  int descriptor_;
};

// /tmp is often a RAM disk, and /var/tmp seldom.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

OffloadFolder find_offload_folder(const std::string& path) {
  OffloadFolder folder{path.empty() ? temporary_folder() : path};
  struct statfs facts{};
  fstatfs(NamelessFile(folder.path).descriptor(), &facts);
  // Some network file systems state no size.
  folder.free_bytes = facts.f_blocks == 0 ? 1e18
                                          : static_cast<double>(facts.f_bavail) *
                                                static_cast<double>(facts.f_bsize);
  folder.in_memory = facts.f_type == TMPFS_MAGIC || facts.f_type == RAMFS_MAGIC;
  return folder;
}

void* map_offload_file(const std::string& folder, size_t bytes) {
  const OffloadFolder found = find_offload_folder(folder);
  const NamelessFile file(found.path);
  // A reservation that cannot succeed would first fill the disk.
  int error = static_cast<double>(bytes) > found.free_bytes ? ENOSPC : file.reserve(bytes);
  if (error == 0) {
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
    if (mapped != MAP_FAILED) return mapped;
    error = errno;
  }
  throw SystemError(
      fmt::format("cannot offload {} of tables to {}: {}. Make room, or set runtime.offload_folder",
                  format_bytes(static_cast<double>(bytes)), quote(found.path),
                  std::generic_category().message(error)));
}

}  // namespace tbe::cpu
