// The files that a model has learned, for a run that takes it over and follows the same folders.
#pragma once

#include "job/ledger.h"
#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

/// The entries that the new run's ledger starts with. There are none if the checkpoint has been
/// copied out of its run, or had not yet been through all its data.
std::vector<LedgerEntry> inherited_files(const Checkpoint& source);

}  // namespace tbe
