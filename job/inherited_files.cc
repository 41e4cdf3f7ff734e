#include "job/inherited_files.h"

#include <fmt/format.h>

#include "base/text.h"
#include "job/file_list.h"
#include "job/run_folder.h"
#include "job/saved_run.h"

namespace tbe {
namespace {

bool has_same_order(const SavedRun& saved, const Job& job) {
  const Settings own = RunSettings(job).run;
  return std::ranges::all_of(
      std::array{"seed", "train.batch_size", "train.shuffle", "train.shuffle_window"},
      [&](const char* key) { return saved.settings.run.at(key) == own.at(key); });
}

}  // namespace

std::vector<std::string> inherit_files(const Checkpoint& source, const Job& job,
                                       const std::filesystem::path& run) {
  const std::filesystem::path source_run = run_of(source.path);
  Ledger own(run);
  if (source_run.empty() || !own.entries().empty()) return {};
  const SavedRun saved = SavedRun::of(source.manifest, source_run);
  const std::optional<LedgerPlace> place = saved.status.file;
  std::vector<LedgerEntry> entries;
  std::vector<std::string> warnings;
  bool is_covered = true;
  for (const Ledger ledger(source_run); auto [serial, entry] : ledger.entries()) {
    if (!entry.is_in_model()) continue;
    // An entry without steps is covered as soon as those before it are.
    if (place && entry.steps(saved.batch_size()) > 0)
      is_covered = entry.is_covered_by(saved.status, saved.batch_size());
    if (is_covered) {
      entry.outcome = FileOutcome::kKnown;
      entries.push_back(entry);
    } else if (serial == place->serial && job.data.follow) {
      entry.begun_samples = (saved.status.step - place->first_step) * saved.batch_size();
      if (has_same_order(saved, job)) {
        entries.push_back(entry);
        continue;
      }
      warnings.push_back(fmt::format(
          "--init-from: {} of {} are learned again, since that run stopped inside the file, and "
          "had another seed, batch size or shuffling",
          counted(entry.begun_samples, "sample"), printable(entry.file.path)));
    }
  }
  if (!place && saved.status.samples >= saved.data.samples) {
    for (CountedFile& file : recorded_training_files(RunFolder(source_run).read_file_list())) {
      // Text whose last rows were left out must look changed.
      if (file.listed.bytes > 0) file.state.size = file.listed.bytes;
      entries.push_back({.outcome = FileOutcome::kKnown,
                         .file = file.listed,
                         .state = file.state,
                         .hashes = file.hashes,
                         .samples = file.samples});
    }
  }
  own.add_all(std::move(entries));
  return warnings;
}

}  // namespace tbe
