// A run's `data.json`, which lists the data files that the run began with. The run keeps to those,
// whatever has since arrived in their folders.
#pragma once

#include <string>
#include <vector>

#include "data/arrivals.h"
#include "data/dataset.h"

namespace tbe {

/// `bad_data_step` is the step at which bad data ended the job in its first epoch, or -1.
std::string file_list_text(const Job& job, const JobData& data, int64_t bad_data_step);
int64_t recorded_bad_data_step(const std::string& text);

/// The recorded files of `data.train` and of `data.eval`. A list is empty if the job has other
/// paths now, or if one of its files is gone.
JobFiles recorded_files(const std::string& text, const Job& job);

struct CountedFile {
  ListedFile listed;
  int64_t samples = 0;
  RowHashes hashes;
  FileState state;
};
std::vector<CountedFile> recorded_training_files(const std::string& text);
std::vector<std::string> recorded_paths(const std::string& text);

/// Returns a warning if `data.train` now names files that are not in `train`.
std::vector<std::string> left_out_files(const FileList& train, const Job& job);

}  // namespace tbe
