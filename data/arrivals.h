// Watches folders for files that have arrived, and tells when their writers are done with them.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "config/job.h"

namespace tbe {

/// What the file system says of a file. Renaming it changes none of this.
struct FileState {
  /// It stands for the inode and its time of birth.
  uint64_t id = 0;
  int64_t size = 0;
  /// In nanoseconds from 1970.
  int64_t modified = 0;

  /// None if there is no such file.
  static std::optional<FileState> of(const std::string& path);
  /// Another host, or another mount, may give the same file another id.
  bool is_unchanged_since(const FileState& earlier) const {
    return size == earlier.size && modified == earlier.modified;
  }
};

struct Arrival {
  std::string path;
  FileState state;
  /// It has stayed as it is for so long that no more of it is to be expected.
  bool is_abandoned = false;
};

/// It polls, since no notification comes of what another host writes to a shared folder.
class Arrivals {
 public:
  /// Says whether a file in this state has been dealt with.
  using IsTaken = std::function<bool(const std::string&, const FileState&)>;
  Arrivals(DataConfig data, IsTaken is_taken)
      : data_(std::move(data)), is_taken_(std::move(is_taken)) {}

  /// Lists the folders, unless it has done so a moment ago. Returns any new warnings.
  std::vector<std::string> scan();
  /// The first file of that listing that is complete.
  std::optional<Arrival> next();
  /// If `next` has just given a file too early, it comes again once it has changed, or is
  /// abandoned.
  void put_off(const Arrival& arrival);

  /// The files that have not been taken yet, complete or not.
  int64_t waiting() const { return std::ssize(seen_); }

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Seen {
    FileState state;
    Time since;
    bool is_cut = false;
    /// When it was first listed, in any state.
    Time arrived = since;
  };

  DataConfig data_;
  IsTaken is_taken_;
  std::unordered_map<std::string, Seen> seen_;
  /// Those that had settled at the last listing, the first last.
  std::vector<std::string> settled_;
  std::set<std::string> problems_;
  Time next_scan_;
  /// Since when the file that `next` gave last has been still.
  Time taken_since_;
};

/// Whether a program has it open for writing, or has left it inside a line within the last hour.
bool may_still_grow(const std::string& path, const FileState& state);

/// The files of these paths that their writers have not marked as unfinished, the latest first.
std::vector<std::string> latest_files(const std::vector<std::string>& paths);

/// Whether a file that cannot be read may only be unfinished, without its last bytes showing that.
bool may_end_anywhere(const std::string& path);

}  // namespace tbe
