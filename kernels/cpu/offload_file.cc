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
#include <cstring>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe::cpu {
namespace {

constexpr int64_t kZfsMagic = 0x2fc12fc1;

int open_nameless_file(const std::string& folder) {
  std::string name = folder + "/tbe-offload-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) {
    const std::string cause = std::generic_category().message(errno);
    throw ConfigError(
        fmt::format("cannot offload tables to {}: {}. Set runtime.offload_folder to a folder that "
                    "may be written to",
                    quote(folder), cause));
  }
  unlink(name.c_str());
  return descriptor;
}

// Returns an error number.
int reserve(int descriptor, size_t reserved, size_t bytes) {
  // Past this limit the kernel would send SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return EFBIG;
  // Btrfs would need fresh blocks for each write. Other file systems ignore this or refuse it.
  if (int flags = 0; ioctl(descriptor, FS_IOC_GETFLAGS, &flags) == 0) {
    flags |= FS_NOCOW_FL;
    ioctl(descriptor, FS_IOC_SETFLAGS, &flags);
  }
  int error = EINTR;
  for (int tries = 0; tries < 100 && error == EINTR; ++tries)
    error = posix_fallocate(descriptor, static_cast<off_t>(reserved),
                            static_cast<off_t>(bytes - reserved));
  return error;
}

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
  const int descriptor = open_nameless_file(folder.path);
  fstatfs(descriptor, &facts);
  close(descriptor);
  // Some network file systems state no size.
  folder.free_bytes = facts.f_blocks == 0 ? 1e18
                                          : static_cast<double>(facts.f_bavail) *
                                                static_cast<double>(facts.f_bsize);
  folder.in_memory = facts.f_type == TMPFS_MAGIC || facts.f_type == RAMFS_MAGIC;
  folder.copies_on_write = facts.f_type == kZfsMagic;
  return folder;
}

size_t dirty_limit() {
  std::ifstream counters("/proc/vmstat");
  size_t pages = 0;
  for (std::string word; counters >> word;) {
    if (word == "nr_dirty_background_threshold") counters >> pages;
  }
  return pages * sysconf(_SC_PAGESIZE);
}

OffloadFile::OffloadFile(const std::string& folder, size_t bytes, size_t most_dirty)
    : folder_(folder.empty() ? temporary_folder() : folder),
      most_dirty_(most_dirty),
      descriptor_(open_nameless_file(folder_)) {
  try {
    grow(bytes);
  } catch (const std::exception&) {
    close(descriptor_);
    throw;
  }
}

void OffloadFile::grow(size_t bytes) {
  // A reservation that cannot succeed would first fill the disk.
  const bool fits = static_cast<double>(bytes - bytes_) <= find_offload_folder(folder_).free_bytes;
  const int error = fits ? reserve(descriptor_, bytes_, bytes) : ENOSPC;
  void* mapped = error != 0 ? MAP_FAILED
                 : data_ != nullptr
                     ? mremap(data_, bytes_, bytes, MREMAP_MAYMOVE)
                     : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (mapped == MAP_FAILED) {
    const std::string cause = std::generic_category().message(error != 0 ? error : errno);
    throw SystemError(fmt::format(
        "cannot offload {} of tables to {}: {}. Make room, or set runtime.offload_folder",
        format_bytes(static_cast<double>(bytes)), quote(folder_), cause));
  }
  // Otherwise a miss reads the row's neighbours too, and a write to one row dirties as many.
  madvise(mapped, bytes, MADV_RANDOM);
  data_ = static_cast<char*>(mapped);
  bytes_ = bytes;
}

OffloadFile::~OffloadFile() {
  munmap(data_, bytes_);
  close(descriptor_);
}

void OffloadFile::write(char* to, const char* from, size_t bytes) const {
  if (bytes_ <= most_dirty_ ||
      std::cmp_not_equal(pwrite(descriptor_, from, bytes, to - data_), bytes))
    std::memcpy(to, from, bytes);
}

}  // namespace tbe::cpu
