// The files that a model has learned, for a run that takes it over and follows the same folders.
#pragma once

#include "job/ledger.h"
#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// Starts the ledger of a run, unless it has one, with the files of the checkpoint that it takes
/// over. There are none if that has been copied out of its run. Returns warnings.
std::vector<std::string> inherit_files(const Checkpoint& source, const Job& job,
                                       const std::filesystem::path& run);

}  // namespace tbe
