// Data files as one numbered sequence of samples.
#pragma once

#include "data/source.h"
#include "data/split.h"

namespace tbe {

/// One side of a split of some files' samples. Its own are numbered from 0, in the files' order.
struct Dataset {
  std::vector<std::shared_ptr<const DataFile>> files{};
  Split split{};
  bool is_holdout = false;
  Wanted wanted{};
  /// Of all its files: the rows that are skipped, and what there is to say of them.
  int64_t bad_rows = 0;
  std::vector<std::string> warnings{};

  int64_t size() const { return is_holdout ? split.held() : split.kept(); }
  /// The number that one of its samples has in the files.
  int64_t number_in_files(int64_t sample) const {
    return is_holdout ? split.held_sample(sample) : split.kept_sample(sample);
  }
  /// The first sample of each of the files' blocks in which it has any, and then its size.
  std::vector<int64_t> blocks() const;
  bool is_mapped() const;
  FileList list() const;
  /// Each of these two chains the hashes of that name of all its files.
  uint64_t signature() const;
  uint64_t spot_check() const;
};

struct JobData {
  Dataset train;
  /// Empty if the job does not evaluate.
  Dataset eval;
};

/// The files that these paths name now. `key` is the setting that gave them.
FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key);

/// Collective. The counting pass, in which one rank or another checks each file's columns. It reads
/// all of a text file, and checks its encoding too.
Dataset open_files(const Job& job, const FileList& listed, const char* key,
                   const Wanted& wanted = {}, const Ranks& ranks = {});

/// The job's own data. An empty list stands for the files that its paths name now.
struct JobFiles {
  FileList train{};
  FileList eval{};
};
JobData open_data(const Job& job, JobFiles files = {}, const Wanted& wanted = {},
                  const Ranks& ranks = {});

/// Throws InputError if all that the job would train on have one label. It reads until it has seen
/// both.
void check_both_labels(const Job& job, const Dataset& train, const OnRead& on_read);

}  // namespace tbe
