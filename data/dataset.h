// Data files as one numbered sequence of samples.
#pragma once

#include "data/source.h"

namespace tbe {

/// Samples [begin, end) of some files.
struct Dataset {
  std::vector<std::shared_ptr<const DataFile>> files{};
  int64_t begin = 0;
  int64_t end = 0;
  Wanted wanted{};
  /// Of all its files: the rows that are skipped, and what there is to say of them.
  int64_t bad_rows = 0;
  std::vector<std::string> warnings{};

  int64_t size() const { return end - begin; }
  FileList list() const;
  /// Each of these three chains the hashes of that name of all its files.
  uint64_t signature() const;
  uint64_t contents() const;
  uint64_t spot_check() const;
};

struct JobData {
  Dataset train;
  /// Empty if the job does not evaluate.
  Dataset eval;
};

/// The files that these paths name now. `key` is the setting that gave them.
FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key);

/// The counting pass, which reads every text file once, and checks its columns and its encoding.
Dataset open_files(
    const Job& job, const FileList& listed, const char* key, const Wanted& wanted = {},
    const OnRead& on_read = [] {});

/// The job's own data. An empty list stands for the files that its paths name now.
struct JobFiles {
  FileList train{};
  FileList eval{};
};
JobData open_data(
    const Job& job, const JobFiles& files = {}, const Wanted& wanted = {},
    const OnRead& on_read = [] {});

/// Throws InputError if all that the job would train on have one label. It reads until it has seen
/// both.
void check_both_labels(const Job& job, const Dataset& train, const OnRead& on_read);

}  // namespace tbe
