#include "job/inherited_files.h"

#include "job/file_list.h"
#include "job/run_folder.h"
#include "job/saved_run.h"

namespace tbe {

std::vector<LedgerEntry> inherited_files(const Checkpoint& source) {
  const std::filesystem::path run = run_of(source.path);
  if (run.empty()) return {};
  const SavedRun saved = SavedRun::of(source.manifest);
  std::vector<LedgerEntry> entries;
  const Ledger ledger(run);
  for (const auto& [serial, entry] : ledger.entries()) {
    if (entry.is_in_model() && entry.is_covered_by(saved.status, saved.batch_size()))
      entries.push_back(entry);
  }
  if (!saved.status.file && saved.status.samples >= saved.data.samples) {
    for (const ListedFile& file : recorded_training_files(RunFolder(run).read_file_list())) {
      std::optional<FileState> state = FileState::of(file.path);
      if (!state) continue;
      // Text that has grown since must look changed.
      if (file.bytes > 0) state->size = file.bytes;
      entries.push_back({.file = file, .state = *state});
    }
  }
  for (LedgerEntry& entry : entries) entry.outcome = FileOutcome::kKnown;
  return entries;
}

}  // namespace tbe
