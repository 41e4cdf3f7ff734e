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
};

/// An empty path stands for a temporary folder. Throws ConfigError unless files can be made there.
OffloadFolder find_offload_folder(const std::string& path);

/// Zeroed. Every block is reserved now, so that a full disk throws SystemError here and raises no
/// SIGBUS later. `munmap` frees it.
void* map_offload_file(const std::string& folder, size_t bytes);

}  // namespace tbe::cpu
