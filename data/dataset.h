// Data files as one numbered sequence of samples.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/job.h"
#include "data/columns.h"
#include "data/records.h"
#include "data/samples.h"

namespace tbe {

/// A file of a list that a run has recorded. Text that has since been appended to it is left out.
struct ListedFile {
  std::string path;
  /// Its size and the hash of its bytes, if it is text and they are known.
  int64_t bytes = 0;
  uint64_t hash = 0;
};
using FileList = std::vector<ListedFile>;

struct DataFile {
  /// Samples from one mark to the next.
  static constexpr int64_t kMarkDistance = 1 << 16;

  std::string path;
  /// A shard has no columns, marks, hashes or bad rows.
  bool is_shard = false;
  Columns columns{};
  /// Its samples are numbers [begin, end) of the sequence.
  int64_t begin = 0;
  int64_t end = 0;
  /// Where its first sample starts, and so on at the distance above.
  std::vector<Position> marks{};
  /// The offsets of the rows that are skipped.
  std::vector<int64_t> bad_rows{};
  FileHashes hashes{};
  /// Changes with its contents: the hash of a text file, or a shard's size, time and inode.
  uint64_t signature = 0;
  /// A hash of the samples at its marks, or of a shard's first ids.
  uint64_t spot_check = 0;
};

/// Samples [begin, end) of some files.
struct Dataset {
  std::shared_ptr<const std::vector<DataFile>> files = std::make_shared<std::vector<DataFile>>();
  int64_t begin = 0;
  int64_t end = 0;
  Wanted wanted{};
  /// Of all its files: the rows that are skipped, and what there is to say of them.
  int64_t bad_rows = 0;
  std::vector<std::string> warnings{};

  int64_t size() const { return end - begin; }
  FileList list() const;
  /// While this stays the same, so do its files. A copy of a shard gives another.
  uint64_t signature() const;
  /// The same for all copies of the data. It covers every byte of text, and little of a shard.
  uint64_t contents() const;
  /// What checkpoints of run format 1 know their data by.
  uint64_t spot_check() const;
};

struct JobData {
  Dataset train;
  /// Empty if the job does not evaluate.
  Dataset eval;
};

/// The files that these paths name now. `key` is the setting that gave them.
FileList list_data(const Job& job, const std::vector<std::string>& paths, const char* key);

/// The counting pass: reads every text file once, and checks its columns and its encoding. It looks
/// at cells only to find the rows to skip. `on_read` is called for each block.
Dataset open_files(
    const Job& job, const FileList& listed, const char* key, const Wanted& wanted = {},
    const std::function<void()>& on_read = [] {});

/// The job's own data. An empty list stands for the files that its paths name now.
struct JobFiles {
  FileList train{};
  FileList eval{};
};
JobData open_data(
    const Job& job, const JobFiles& files = {}, const Wanted& wanted = {},
    const std::function<void()>& on_read = [] {});

/// Throws InputError if all that the job would train on have one label. It reads until it has seen
/// both.
void check_both_labels(const Job& job, const Dataset& train, const std::function<void()>& on_read);

}  // namespace tbe
