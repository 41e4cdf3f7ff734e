// The files that a run leaves (docs/running.md). Only rank 0 writes them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/job.h"
#include "job/status.h"
#include "runtime/device/context.h"
#include "sharding/plan.h"

namespace tbe {

/// What `summary.json` says of a finished run.
struct Finished {
  int64_t steps = 0;
  /// Identifies the evaluation data. A run of format 1 lacks it.
  std::optional<std::string> eval_data{};
};

/// The figures of a summary that are not in Status.
struct Totals {
  int64_t bad_rows = 0;
  int64_t graph_replays = 0;
  std::string eval_data;
  bool stopped_early = false;
};

class RunFolder {
 public:
  /// Throws InputError if a run would overwrite files there that no run wrote.
  static void check(const std::filesystem::path& folder);

  explicit RunFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path checkpoints() const { return folder_ / "checkpoints"; }
  bool holds_a_run() const;
  std::optional<Finished> finished() const;
  /// The job that was last started here, which a restart goes on with.
  std::filesystem::path latest_job() const;
  /// Whether this is one of the run's own job files.
  bool owns_job(const std::filesystem::path& file) const;
  /// The paths that no other output may replace: the run's files, existing or not, and its data.
  std::vector<std::filesystem::path> protected_paths() const;

  /// These return "" if there is no such file.
  std::string read_plan() const;
  std::string read_journal() const;
  std::string read_file_list() const;

  /// The calls below throw SystemError, except `log` and `write_totals`. `begin` keeps the history
  /// up to this step, and returns the step of its last line. A job that resumes from a checkpoint
  /// becomes `job.toml` only with `adopt_job`, and any summary stays until then.
  int64_t begin(const Job& job, const Plan& plan, int64_t step, bool resumes);
  /// Call this once the latest checkpoint is this job's. While that checkpoint is suspect, the job
  /// and the summary of the last healthy one are kept, and `fall_back` to its step restores them.
  void adopt_job(bool is_suspect);
  void fall_back(int64_t step) const;
  void log(const Status& status);
  void write_totals(const std::string& text) const;
  void write_journal(const std::string& text) const;
  void write_file_list(const std::string& text) const;
  void finish(const Status& status, const Context& context, const Totals& totals) const;

 private:
  void copy(const char* from, const char* to) const;
  int64_t cut_history(int64_t step) const;

  std::filesystem::path folder_;
  bool is_adopted_ = false;
  bool lost_a_line_ = false;
};

/// The folder of the run at this path, or of the run that holds the checkpoints there. It is empty
/// for a checkpoint that has been copied out of its run.
std::filesystem::path run_of(const std::filesystem::path& path);

}  // namespace tbe
