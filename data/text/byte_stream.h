// The bytes of a file, decompressed if it is gzip.
#pragma once

#include <cstdint>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's

namespace tbe {

/// A place between two deflate blocks of a gzip file, with all that it takes to go on from there.
struct AccessPoint {
  /// The bytes before it, in the file and once they are decompressed.
  int64_t packed = 0;
  int64_t unpacked = 0;
  /// So many bits of the byte before it belong to the next block.
  int bits = 0;
  /// The text to which later blocks may refer.
  std::string window;
};

/// The size of a file, a hash of each block and the access points, as one pass over it found them.
struct FileIndex {
  int64_t bytes = 0;
  std::vector<uint64_t> blocks;
  std::vector<AccessPoint> points;

  uint64_t whole() const;
};

/// How one pass over a file relates to another. With both pointers null, nothing is hashed.
struct Rereading {
  /// This index is filled in as the file is read from its start.
  FileIndex* records = nullptr;
  /// Only the bytes that this index covers are read, and any that differ are an error.
  const FileIndex* expects = nullptr;
  /// Reading stops after this many bytes.
  int64_t most_bytes = INT64_MAX;
  /// The bytes of a gzip file between two of the access points that are recorded.
  int64_t point_distance = INT64_MAX;
};

/// Errors throw InputError. It avoids zlib's gzread, which silently drops what follows the last
/// member.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path, Rereading rereading = {});

  /// Fills `to`, except at the end of the file, and returns the number of bytes.
  size_t read(std::span<char> to);
  /// A gzip file can skip only past an access point. Returns false if nothing was done.
  bool skip(int64_t bytes);
  /// While an index is recorded: an offset beyond this one to which a later pass can skip, and
  /// which is far enough for that to pay. It is INT64_MAX if there is none yet.
  int64_t next_start(int64_t after) const;
  /// Goes to the end without decompressing. It calls `on_block` for each block.
  template <class OnBlock>
  void pass_over(const OnBlock& on_block) {
    while (load_block()) on_block();
  }
  /// The bytes consumed from the file, before decompression.
  int64_t bytes_used() const { return loaded_ - std::ssize(unused_); }

 private:
  struct End {
    void operator()(z_stream_s* stream) const;
  };

  bool load_block();
  void go_to(int64_t offset);
  void note_access_point(int64_t unpacked);
  size_t inflate_into(std::span<char> to);
  [[noreturn]] void fail(const std::string& problem) const;

  std::string path_;
  Rereading rereading_;
  std::ifstream file_;
  std::unique_ptr<char[]> block_;  // NOLINT(*-c-arrays): a vector would zero it for each small file
  /// The unused rest of the block, and the file offset at which it ends.
  std::string_view unused_;
  int64_t loaded_ = 0;
  /// This is null for an uncompressed file.
  std::unique_ptr<z_stream_s, End> gzip_;
  bool between_members_ = false;
  int64_t unpacked_ = 0;
  /// After a start from an access point, zlib leaves the member's trailer of so many bytes to us.
  int trailer_bytes_ = 0;
};

}  // namespace tbe
