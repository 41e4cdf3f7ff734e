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

/// The manifest must outlive each of these.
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
  RankReader(const std::filesystem::path& folder, const Manifest& manifest, int rank);

  int rank() const { return rank_; }
  const StoredArray& array(size_t index) const { return manifest_->arrays[index]; }
  const RankLayout& layout() const { return layout_; }
  /// `to` has room for it. It is checked once it is there.
  void read_chunk(RankLayout::Chunk chunk, char* to) const;
  void read_ahead(RankLayout::Chunk first, int64_t chunks) const;
  /// Any rows of its shard, for a caller who has had all chunks checked.
  void read_rows(size_t array, int64_t first, int64_t count, char* to) const;
  /// Reads every chunk, and calls `progress` after each.
  void verify(const std::function<void()>& progress = [] {}) const;

 private:
  const Manifest* manifest_;
  int rank_;
  RankLayout layout_;
  File file_;
  int64_t header_bytes_ = 0;
  std::vector<uint64_t> checksums_;
};

/// Goes through a file's shard of an array that is not sliced, and checks each chunk.
class RowReader {
 public:
  RowReader(const RankReader& file, size_t array) : file_(file), array_(array) {}

  /// The next rows, which the shard must have. They last until the next call.
  std::span<const char> take(int64_t rows);

 private:
  const RankReader& file_;
  size_t array_;
  int64_t next_chunk_ = 0;
  std::vector<char> buffer_;
  size_t taken_ = 0;
};

}  // namespace tbe
