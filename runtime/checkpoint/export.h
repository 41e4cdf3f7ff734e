// Reads a checkpoint in one process, with no tables in memory.
#pragma once

#include <filesystem>

#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// Reads the manifest.
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// Reads every byte.
void verify(const Checkpoint& checkpoint);

/// Verifies it, and writes its tables in float32 with their pending decay, bit for bit as
/// `read_table` would give them. A failure leaves any earlier file alone.
void export_tables(const Checkpoint& checkpoint, const std::filesystem::path& file);

}  // namespace tbe
