// Writes a checkpoint's tables as one file for PyTorch, with no tables in memory.
#pragma once

#include "base/output.h"
#include "runtime/checkpoint/chain.h"

namespace tbe {

/// Verifies it, and only then writes its tables with their pending decay. In float32 they are bit
/// for bit as `read_table` would give them. A row of int8 is its levels, its scale and its bias.
/// Throws NumericError for a weight that the precision cannot hold.
void export_tables(const Checkpoint& checkpoint, OutputFile& file,
                   Precision precision = Precision::kFp32);

/// Whether a file that starts so is one that `export_tables` wrote.
bool is_export(std::string_view start);

}  // namespace tbe
