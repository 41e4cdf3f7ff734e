// One rank's file of a checkpoint: a tensor of checksums, then its shard of each array. Where they
// lie follows from the manifest, so the header is only for other programs to read.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "base/files.h"
#include "runtime/checkpoint/manifest.h"

namespace tbe {

struct RankLayout {
  RankLayout(const Manifest& manifest, int rank);

  struct Place {
    int shard = -1;
    /// Bytes after the header, and checksums, that come before it.
    int64_t offset = 0;
    int64_t first_chunk = 0;
  };
  /// Each of the manifest's arrays has one.
  std::vector<Place> places;
  int64_t chunks = 0;
  int64_t bytes = 0;

  struct Chunk {
    size_t array = 0;
    int64_t index = 0;
  };
  /// Lists them in the order of the file.
  std::vector<Chunk> list_chunks(const Manifest& manifest) const;
};

/// These take a manifest `as_stored`, which must outlive them.
class RankWriter {
 public:
  RankWriter(const std::filesystem::path& folder, const Manifest& manifest, int rank);

  const RankLayout& layout() const { return layout_; }
  /// Takes each chunk in turn.
  void append(std::span<const char> chunk);
  StoredFile finish();

 private:
  RankLayout layout_;
  File file_;
  /// The header, and the checksums so far.
  std::string start_;
  int64_t offset_ = 0;
};

class RankReader {
 public:
  /// Checks the file's size, its header and its list of checksums.
  RankReader(const std::filesystem::path& file, const Manifest& manifest, int rank);

  const std::filesystem::path& path() const { return file_.path(); }
  const StoredArray& array(size_t index) const { return manifest_->arrays[index]; }
  /// Its shard of an array, or -1, and that shard's rows.
  int shard_of(size_t array) const { return layout_.places[array].shard; }
  int64_t rows_of(size_t index) const {
    return shard_of(index) < 0 ? 0 : array(index).rows_of(shard_of(index));
  }

  /// Reads and checks the chunks that these rows of its shard lie in. `to` has room for the rows.
  void read(size_t index, int64_t first, int64_t count, char* to) const;
  /// The same without the check, for a caller who has verified the file.
  void read_verified(size_t array, int64_t first, int64_t count, char* to) const;
  /// Its whole shard of an array of this type.
  template <class T>
  std::vector<T> read_all(size_t index) const {
    if (rows_of(index) == 0) return {};
    std::vector<T> values(rows_of(index) * array(index).row_bytes(shard_of(index)) / sizeof(T));
    read(index, 0, rows_of(index), reinterpret_cast<char*>(values.data()));
    return values;
  }
  void read_ahead(RankLayout::Chunk first, int64_t chunks) const;
  /// Reads every chunk, and calls `progress` after each.
  void verify(const std::function<void()>& progress = [] {}) const;

 private:
  void read_chunk(RankLayout::Chunk chunk, char* to) const;

  const Manifest* manifest_;
  RankLayout layout_;
  File file_;
  int64_t header_bytes_ = 0;
  std::vector<uint64_t> checksums_;
};

}  // namespace tbe
