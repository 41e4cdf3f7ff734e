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
    if (!only_covered) {
      text += fmt::format(
          "{:<9}  {:>11}  {}{}\n", state_of_entry(entry, all_are_covered),
          entry.outcome == FileOutcome::kLearned ? entry.samples - entry.known_samples : 0,
          printable(path), entry.problem.empty() ? "" : ": " + printable(entry.problem));
      continue;
    }
    const std::optional<FileState> now = FileState::of(path);
    // A line break in a name would make a reader of lines delete some other file.
    if (all_are_covered && entry.is_in_model() && entry.problem.empty() &&
        ledger.latest_at(path) == &entry && now && now->is_unchanged_since(entry.state) &&
        path.find(*only_covered) == std::string::npos)
      text += path + *only_covered;
  }
  say(text);
  return 0;
}

}  // namespace tbe
