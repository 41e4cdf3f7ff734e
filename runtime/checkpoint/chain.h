// Reads a checkpoint whose save wrote only what had changed. Its folder also holds the files of the
// earlier saves, back to a whole one. Each save is a *layer*, and each patches the one below.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {

/// Reads the manifests of the layers, and checks that they are the ones that `manifest` was saved
/// on top of.
Checkpoint open_checkpoint(const std::filesystem::path& path, Manifest manifest);
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// The names of a rank's files in a checkpoint, or of its manifests, from the lowest layer up.
std::vector<std::string> names_by_layer(const Manifest& manifest, const std::string& name);

/// One rank's files. It gives the rows of that rank's shards as they were at the latest save. Any
/// threads may read at once. The checkpoint must outlive it.
class ChainReader {
 public:
  ChainReader(const Checkpoint& checkpoint, int rank);

  int rank() const { return rank_; }
  const StoredArray& array(size_t index) const { return checkpoint_.manifest.arrays[index]; }
  int shard_of(size_t array) const { return files_.back().shard_of(array); }
  const RankReader& layer(size_t index) const { return files_[index]; }

  /// Reads rows of its shard, and checks them unless the files have been verified.
  void read(size_t index, int64_t first, int64_t count, char* to) const;
  void read_ahead(RankLayout::Chunk first, int64_t chunks) const;
  /// Reads every byte, and calls `progress` often.
  void verify(const std::function<void()>& progress = [] {});

 private:
  /// An array in one layer.
  struct Source {
    const RankReader* file;
    size_t array;
  };
  /// For each row of a source: its row in the shard of now, and whether its key has left since.
  struct Places {
    std::vector<uint32_t> rows;
    std::vector<bool> gone{};
  };
  /// It has places for each source of the arrays of one table. Unless that has keys, the first
  /// source needs none.
  using Overlay = std::vector<Places>;

  /// From the latest layer that has the whole array, up.
  std::vector<Source> sources_of(size_t index) const;
  std::shared_ptr<const Overlay> overlay_of(size_t index, std::span<const Source> sources) const;
  Overlay place_rows(std::span<const Source> sources) const;
  Overlay place_keys(size_t index, std::span<const Source> sources) const;
  template <class T>
  std::vector<T> read_list(Source beside, const std::string& name) const;
  void read_source(Source source, int64_t first, int64_t count, char* to) const;

  const Checkpoint& checkpoint_;
  int rank_;
  std::vector<RankReader> files_;
  bool is_verified_ = false;

  /// The overlay that was used last, and what it was made from.
  mutable std::mutex mutex_;
  mutable std::string overlay_name_;
  mutable std::shared_ptr<const Overlay> overlay_;
};

/// These open the files of all ranks, which a running job may then delete. The second also reads
/// every byte.
using ChainReaders = std::vector<std::unique_ptr<ChainReader>>;
ChainReaders open_files_of(const Checkpoint& checkpoint);
ChainReaders open_verified(const Checkpoint& checkpoint);

/// Goes through a rank's shard of an array that is not sliced.
class RowReader {
 public:
  RowReader(const ChainReader& file, size_t array) : file_(file), array_(array) {}

  /// The next rows, which the shard must have. They last until the next call.
  std::span<const char> take(int64_t rows);

 private:
  const ChainReader& file_;
  size_t array_;
  int64_t next_chunk_ = 0;
  std::vector<char> buffer_;
  size_t taken_ = 0;
};

}  // namespace tbe
