// Gives a job with `data.follow` its next file: first those that the run's ledger has beyond its
// checkpoint, and then those that arrive.
#pragma once

#include "job/ledger.h"
#include "worker/reporter.h"

namespace tbe {

/// All methods are collective. Rank 0 watches the folders and keeps the ledger.
class Follower {
 public:
  Follower(Run& run, Reporter& reporter, const RunInput& input);

  /// The samples whose first batch follows the step that the run's status now names. There are none
  /// if no file is ready.
  std::optional<Dataset> next();
  /// Says that those could not be read to their end.
  void fail(const Error& error);

 private:
  /// What rank 0 tells the others.
  struct Task;

  Task choose();
  Task task_for(const LedgerEntry& entry) const;
  Dataset open(const Task& task, bool only_known, int64_t hashed_samples = 0);
  std::optional<Dataset> reopen(const Task& task);
  std::optional<Dataset> admit(const Task& task);
  Dataset examine(const Task& task, LedgerEntry& entry);
  void recognize(const Task& task, LedgerEntry& entry);
  void begin(int64_t serial, int64_t begun_samples);

  // These are for rank 0.
  bool is_taken(const std::string& path, const FileState& state) const;
  void set_aside(LedgerEntry entry, const std::string& problem);
  void lose(int64_t serial, const std::string& problem);
  void count(FileOutcome outcome);
  void show(bool is_idle);

  Run& run_;
  Reporter& reporter_;
  const RunInput& input_;
  std::unique_ptr<Ledger> ledger_;
  std::unique_ptr<Arrivals> arrivals_;
  Arrival arrival_;
  /// A file that has been set aside is tried again at each start, and then ever more seldom.
  struct Retry {
    std::chrono::steady_clock::time_point time;
    double seconds = 10;
  };
  std::map<std::string, Retry> retries_;
  /// When those that have been deleted are next forgotten.
  std::chrono::steady_clock::time_point next_sweep_;
  int64_t failed_step_ = -1;
  /// The lost entry whose file is the one that has just been examined, or 0.
  int64_t found_serial_ = 0;
};

}  // namespace tbe
