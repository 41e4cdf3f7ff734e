// What the commands of `tbe` do, except for `launch`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/job.h"
#include "sharding/plan.h"

namespace tbe {

/// Returns the preset's cluster, or what `ranks` ranks would find if all ran on this host. It
/// starts no rank.
Cluster cluster_to_plan_for(const Config& config, int ranks);

/// Returns the text of a job file for the files, the label and the reading settings of `data`.
/// Throws InputError if no job could train on them.
std::string propose_job(DataConfig data);
/// The same for the settings of an earlier job file or run.
std::string propose_extension(const std::filesystem::path& earlier,
                              const std::vector<std::string>& paths, bool follows);

// These two read checkpoints. `path` is a run, a folder of checkpoints or one of them.

/// Verifies each checkpoint, and describes the latest sound one. Returns 1 if any is not sound.
int inspect(const std::filesystem::path& path, bool json);

/// Exports the tables of the checkpoint that `predict` would take.
void export_model(const std::filesystem::path& path, const std::filesystem::path& file,
                  Precision precision, bool force);

/// Lists the files that a run with `data.follow` has taken. With `only_covered`, it gives the paths
/// of those that may be deleted, each with that character after it.
int list_followed_files(const std::filesystem::path& run, std::optional<char> only_covered);

// These act on a running job. Each prints its answer, and returns the exit status.

int show_status(const std::filesystem::path& run, bool json, double timeout_seconds);

/// `command` is checkpoint, pause, resume, stop or set. `stop` returns once the run is unlocked.
int give_command(const std::filesystem::path& run, const std::string& command,
                 const std::vector<std::string>& arguments, double timeout_seconds);

}  // namespace tbe
