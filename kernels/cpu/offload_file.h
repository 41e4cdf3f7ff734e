// The CPU's slower tier: files that are mapped into memory. They have no name, so they go with the
// process however it ends.
#pragma once

#include <cstddef>
#include <string>

namespace tbe::cpu {

struct OffloadFolder {
  std::string path;
  double free_bytes = 0;
  /// It is a RAM disk, so that offloading frees no memory.
  bool in_memory = false;
  /// Its file system reserves no blocks, since it never writes in place.
  bool copies_on_write = false;
};

/// An empty path stands for a temporary folder. Throws ConfigError unless files can be made there.
OffloadFolder find_offload_folder(const std::string& path);

/// The bytes of changed pages beyond which the kernel keeps writing them to disk.
size_t dirty_limit();

class OffloadFile {
 public:
  /// The file holds zeros. Every block is reserved now, so that a full disk throws SystemError here
  /// and raises no SIGBUS later.
  OffloadFile(const std::string& folder, size_t bytes, size_t most_dirty = dirty_limit());
  OffloadFile(const OffloadFile&) = delete;
  OffloadFile& operator=(const OffloadFile&) = delete;
  ~OffloadFile();

  /// Makes it so long likewise. Its data may then lie elsewhere.
  void grow(size_t bytes);

  char* data() const { return data_; }
  size_t size() const { return bytes_; }
  bool holds(const char* pointer) const { return pointer >= data_ && pointer < data_ + bytes_; }

  /// Like memcpy. In a file of more than `most_dirty` bytes most pages are clean, and a store to
  /// one costs a fault and later an interrupt of every thread. A system call is cheaper then.
  void write(char* to, const char* from, size_t bytes) const;

 private:
  std::string folder_;
  size_t most_dirty_;
  int descriptor_;
  char* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace tbe::cpu
