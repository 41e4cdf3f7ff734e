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

/// The size of a file and a hash of each block, as one pass over it found them.
struct FileHashes {
  int64_t bytes = 0;
  std::vector<uint64_t> blocks;

  uint64_t whole() const;
};

/// How one pass over a file relates to another. With both pointers null, nothing is hashed.
struct Rereading {
  /// These hashes are filled in as the file is read from its start.
  FileHashes* records = nullptr;
  /// Only the bytes that these hashes cover are read, and any that differ are an error.
  const FileHashes* expects = nullptr;
  /// Reading stops after this many bytes.
  int64_t most_bytes = INT64_MAX;
};

/// Errors throw InputError. It avoids zlib's gzread, which silently drops what follows the last
/// member.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path, Rereading rereading = {});

  /// Fills `to`, except at the end of the file, and returns the number of bytes.
  size_t read(std::span<char> to);
  /// Only an uncompressed file can skip. Returns false if nothing was done.
  bool skip(int64_t bytes);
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
};

[[noreturn]] void refuse_changed_file(const std::string& path, const char* how = "changed");

}  // namespace tbe
