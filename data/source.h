// What a file format gives the reader. A format counts a file once, at start-up, and can then read
// any of its samples into the columns of a batch.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "data/samples.h"
#include "data/skipped.h"

namespace tbe {

/// It is called for each block that is read, to show progress. It may throw.
using OnRead = std::function<void()>;

/// What is asked of a file beside the job's inputs.
struct Wanted {
  bool label = true;
  /// Columns to carry along as text.
  std::vector<std::string> keys{};
};

/// A file of a list that a run has recorded. Text that has since been appended to it is left out.
struct ListedFile {
  std::string path;
  /// Its size and the hash of its bytes, if it is text and they are known.
  int64_t bytes = 0;
  uint64_t hash = 0;
};
using FileList = std::vector<ListedFile>;

/// An open file. One thread uses it, and whatever is wrong with the file throws InputError.
class Source {
 public:
  virtual ~Source() = default;
  /// Adds these samples to each column. They are the dataset's numbers, and they rise.
  virtual void add_to(Batcher& batcher, std::span<const int64_t> samples) = 0;
};

/// What counting has found out about a file.
struct DataFile {
  virtual ~DataFile() = default;
  /// All three arguments, and this file, must outlive the source.
  virtual std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                                       const OnRead& on_read) const = 0;
  /// Whether its samples can be read in any order at little cost.
  virtual bool can_shuffle() const { return false; }
  /// It is called after each batch, for a format whose sources cannot notice a change themselves.
  virtual void check_unchanged() const {}

  ListedFile listed;
  /// Its samples are numbers [begin, end) of the dataset.
  int64_t begin = 0;
  int64_t end = 0;
  /// While `signature` stays the same, so does the file. `contents` is the same for its copies too.
  /// `spot_check` is a hash of a few samples, which checkpoints of run format 1 know their data by.
  uint64_t signature = 0;
  uint64_t contents = 0;
  uint64_t spot_check = 0;
};

/// The counting pass over the files that one setting names.
struct Counting {
  const Job& job;
  const char* key;
  const Wanted& wanted;
  const OnRead& on_read;
  /// The samples of the files so far.
  int64_t samples = 0;
  Skipped skipped{};
  /// Each topic keeps its latest warning.
  std::map<std::string, std::string> warnings{};
};

/// There is one of these for each format, and dataset.cc chooses among them.
std::shared_ptr<DataFile> count_text(const ListedFile& listed, Counting& counting);
std::shared_ptr<DataFile> count_sample_shard(const ListedFile& listed, Counting& counting);

}  // namespace tbe
