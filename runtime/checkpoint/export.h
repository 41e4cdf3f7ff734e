// Reads a checkpoint in one process, with no tables in memory.
#pragma once

#include <filesystem>

#include "base/output.h"
#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// Reads the manifest.
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// Reads every byte.
void verify(const Checkpoint& checkpoint);

/// Verifies it, and only then writes its tables in float32 with their pending decay, bit for bit as
/// `read_table` would give them.
void export_tables(const Checkpoint& checkpoint, OutputFile& file);

/// Whether a file that starts so is one that `export_tables` wrote.
bool is_export(std::string_view start);

}  // namespace tbe
