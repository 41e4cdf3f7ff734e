// A run's `files.jsonl`: the files that a job with `data.follow` has taken, in their order. An
// entry is on the disk before its file is learned, and a checkpoint says how far the run has come
// in them.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <unordered_map>

#include "data/arrivals.h"
#include "data/source.h"
#include "job/status.h"

namespace tbe {

constexpr const char* kLedgerName = "files.jsonl";

enum class FileOutcome {
  kLearned,
  /// Its samples had been learned before: under another name, or by the run of `--init-from`.
  kKnown,
  kSetAside,
  /// It went or changed before a checkpoint covered it.
  kLost
};

constexpr auto spellings(FileOutcome) {
  return std::array{"learned", "known", "set_aside", "lost"};
}

struct LedgerEntry {
  int64_t serial = 0;
  FileOutcome outcome = FileOutcome::kLearned;
  ListedFile file{};
  /// Its path from the folder that the job names.
  std::string name{};
  FileState state{};
  /// What counting found, and how many of the first samples an earlier entry has.
  RowHashes hashes{};
  int64_t samples = 0;
  int64_t known_samples = 0;
  /// Of the others, in their shuffled order: those that were learned before the file was lost or,
  /// if it is to be learned, before this entry was made. They fill whole batches.
  int64_t begun_samples = 0;
  std::string problem{};

  /// They include those of `begun_samples`.
  int64_t steps(int64_t batch_size) const {
    return outcome == FileOutcome::kLearned
               ? (samples - known_samples + batch_size - 1) / batch_size
               : 0;
  }
  /// Whether the model has had its samples once the run has passed it.
  bool is_in_model() const {
    return outcome == FileOutcome::kLearned || outcome == FileOutcome::kKnown;
  }
  bool is_covered_by(const Status& saved, int64_t batch_size) const {
    const LedgerPlace place = saved.file.value_or(LedgerPlace());
    return serial < place.serial ||
           (serial == place.serial && saved.step - place.first_step >= steps(batch_size));
  }
};

/// Only rank 0 has one. What changes it throws SystemError if it cannot be written.
class Ledger {
 public:
  /// It is empty if the run has none. Throws ConfigError for one of a later format.
  explicit Ledger(const std::filesystem::path& run);

  const std::map<int64_t, LedgerEntry>& entries() const { return entries_; }
  int64_t last_serial() const { return entries_.empty() ? 0 : entries_.rbegin()->first; }

  // Each of these finds an entry, or returns null.

  const LedgerEntry* latest_at(const std::string& path) const;
  /// The latest in the model whose file this one may have grown from.
  const LedgerEntry* earlier_state_of(const Arrival& arrival) const;
  /// One whose file may have become this one by being touched, renamed, compressed or moved. It is
  /// in the model, or lost. If it has fewer samples, they are still to be compared.
  const LedgerEntry* original_of(const LedgerEntry& entry) const;

  /// Gives it the next serial.
  const LedgerEntry& add(LedgerEntry entry);
  /// It leaves out those whose rows a later one has at the same path.
  void add_all(std::vector<LedgerEntry> entries);
  void amend(const LedgerEntry& entry);
  /// Now and then it forgets old entries before `serial` whose files are gone.
  void tidy(int64_t serial);

 private:
  const LedgerEntry& remember(LedgerEntry entry);
  void rewrite();

  std::filesystem::path path_;
  std::map<int64_t, LedgerEntry> entries_;
  /// These give serials. The second and third are of entries in the model, and the last has lost
  /// ones too.
  std::unordered_map<std::string, int64_t> by_path_;
  std::unordered_map<std::string, int64_t> learned_by_path_;
  std::unordered_map<uint64_t, int64_t> by_id_;
  std::unordered_map<std::string, int64_t> by_contents_;
  size_t next_tidying_ = 0;
};

}  // namespace tbe
