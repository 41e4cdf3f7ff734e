// `tbe files`: what has become of the files that a run follows.

#include "launcher/commands.h"

#include <fmt/format.h>

#include "base/console.h"
#include "base/text.h"
#include "job/ledger.h"
#include "job/run_folder.h"
#include "job/saved_run.h"
#include "runtime/checkpoint/directory.h"

namespace tbe {
namespace {

// The run would fall back past a suspect one if it diverged.
std::optional<SavedRun> latest_healthy(const RunFolder& run) {
  for (const std::filesystem::path& path : CheckpointDirectory(run.checkpoints()).checkpoints()) {
    if (const std::optional manifest = manifest_if_readable(path); manifest && !manifest->suspect)
      return SavedRun::of(*manifest);
  }
  return std::nullopt;
}

const char* state_of_entry(const LedgerEntry& entry, bool is_covered) {
  if (entry.outcome == FileOutcome::kSetAside) return "set aside";
  if (!entry.problem.empty()) return "lost";
  return !is_covered ? "taken" : entry.outcome == FileOutcome::kKnown ? "known" : "covered";
}

int64_t new_samples_of(const LedgerEntry& entry) {
  if (entry.outcome == FileOutcome::kLost) return entry.begun_samples;
  return entry.outcome == FileOutcome::kLearned
             ? entry.samples - entry.known_samples - entry.begun_samples
             : 0;
}

}  // namespace

int list_followed_files(const std::filesystem::path& run, std::optional<char> only_covered) {
  const RunFolder folder(run);
  if (!folder.holds_a_run()) throw InputError(quote(run.string()) + " is not the folder of a run");
  if (!load_job(folder.latest_job(), {}).job.data.follow)
    throw InputError(quote(run.string()) + " does not follow a log: its data.json lists its files");
  const std::optional<SavedRun> saved = latest_healthy(folder);
  const Ledger ledger(run);
  bool all_are_covered = true;
  std::string text =
      only_covered ? "" : fmt::format("{:<9}  {:>11}  {}\n", "state", "new samples", "file");
  for (const auto& [serial, entry] : ledger.entries()) {
    // An entry without steps is covered as soon as those before it are.
    if (entry.outcome == FileOutcome::kLearned && entry.samples > entry.known_samples)
      all_are_covered = saved && entry.is_covered_by(saved->status, saved->batch_size());
    const std::string& path = entry.file.path;
    const bool is_latest = ledger.latest_at(path) == &entry;
    const bool is_outdated = entry.outcome == FileOutcome::kLost
                                 ? entry.problem.empty() && entry.begun_samples == 0
                                 : entry.outcome != FileOutcome::kLearned && !is_latest;
    if (is_outdated) continue;
    if (!only_covered) {
      text += fmt::format("{:<9}  {:>11}  {}{}\n", state_of_entry(entry, all_are_covered),
                          new_samples_of(entry), printable(path),
                          entry.problem.empty() ? "" : ": " + printable(entry.problem));
      continue;
    }
    const std::optional<FileState> now = FileState::of(path);
    // A line break in a name would make a reader of lines delete some other file.
    if (all_are_covered && entry.is_in_model() && is_latest && now &&
        now->is_unchanged_since(entry.state) && !may_still_grow(path, *now) &&
        path.find(*only_covered) == std::string::npos)
      text += path + *only_covered;
  }
  say(text);
  return 0;
}

}  // namespace tbe
