// What a file format gives the reader. One rank counts a file at start-up, and tells the others
// what it has found. Any of them can then read any of its samples.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "data/inputs.h"
#include "data/ranks.h"
#include "data/skipped.h"

namespace tbe {

/// A file of a list that a run has recorded. Text that has since been appended to it is left out.
struct ListedFile {
  std::string path;
  /// Its size and the hash of its bytes, if it is text and they are known.
  int64_t bytes = 0;
  uint64_t hash = 0;
  /// If this is not 0, counting hashes only so many of the file's samples.
  int64_t hashed_samples = 0;
};
using FileList = std::vector<ListedFile>;

/// An open file. One thread uses it, and whatever is wrong with the file throws InputError.
class Source {
 public:
  virtual ~Source() = default;
  /// Adds these samples to each column. Their numbers count on from the files before, and rise.
  virtual void add_to(Inputs& inputs, std::span<const int64_t> samples) = 0;
};

/// The counting of one file.
struct Counting {
  const Job& job;
  /// The setting that names the file.
  const char* key;
  const Wanted& wanted;
  const OnRead& on_read;
  /// The size of all the files that are counted with it.
  int64_t all_bytes = 0;
  Skipped skipped{};
  /// Each topic keeps its latest warning.
  std::map<std::string, std::string> warnings{};
};

/// Hashes that know a file's samples under any name, compressed or not.
struct RowHashes {
  uint64_t first = 0;
  uint64_t all = 0;
};

struct DataFile {
  virtual ~DataFile() = default;

  /// Fills in all members but `begin`.
  virtual void count(Counting& counting) = 0;
  /// What counting has found beside the members below, for the other ranks.
  virtual nlohmann::json notes() const = 0;
  virtual void take_notes(const nlohmann::json& notes) = 0;

  /// All three arguments, and this file, must outlive the source.
  virtual std::unique_ptr<Source> open(const Job& job, const Wanted& wanted,
                                       const OnRead& on_read) const = 0;
  /// Whether any one sample can be read at little cost.
  virtual bool is_mapped() const { return false; }
  /// It is called after some samples have been read, and before they are used. By default it goes
  /// by the file's size, time and inode.
  virtual void check_unchanged() const;

  int64_t end() const { return begin + samples; }

  ListedFile listed;
  /// The samples of the files before it, and its own.
  int64_t begin = 0;
  int64_t samples = 0;
  /// The samples at which reading can start at little cost, counted from its first. They cut it
  /// into *blocks*.
  std::vector<int64_t> starts = {0};
  /// While `signature` stays the same, so does the file. `spot_check` is a hash of a small part of
  /// it, which checkpoints of run format 1 know their data by.
  uint64_t signature = 0;
  uint64_t spot_check = 0;
  RowHashes hashes;
  /// What this rank's file system said of it before it was counted.
  uint64_t own_signature = 0;
};

enum class FileFormat { kText, kParquet, kSampleShard };

/// Tells by the file's first bytes.
FileFormat format_of(const std::string& path);

/// There is one of these for each format.
std::shared_ptr<DataFile> make_text_file();
std::shared_ptr<DataFile> make_parquet_file();
std::shared_ptr<DataFile> make_sample_shard_file();

[[noreturn]] void refuse_changed_file(const std::string& path, const char* how = "changed");

}  // namespace tbe
