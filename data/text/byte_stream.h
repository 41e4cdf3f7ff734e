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

/// A file as one reading found it: a hash of each block.
struct FileHashes {
  int64_t bytes = 0;
  std::vector<uint64_t> blocks;

  uint64_t whole() const;
};

/// How one reading of a file relates to another. With neither pointer, it stands alone.
struct Rereading {
  /// Filled in as the file is read from its start.
  FileHashes* records = nullptr;
  /// Only these bytes are read, and any that differ are an error.
  const FileHashes* expects = nullptr;
  /// What follows so many bytes is left out.
  int64_t most_bytes = INT64_MAX;
};

/// Throws InputError. zlib's own gzread would drop what follows the last member without a word.
class ByteStream {
 public:
  explicit ByteStream(const std::string& path, Rereading rereading = {});

  /// Fills `to`, except at the end, and returns how far.
  size_t read(std::span<char> to);
  /// Only a plain file can jump. False if nothing was done.
  bool skip(int64_t bytes);
  /// Goes to the end without decompressing. It calls `on_block` for each block.
  template <class OnBlock>
  void pass_over(const OnBlock& on_block) {
    while (load_block()) on_block();
  }
  /// Of the file itself.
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
  /// The rest of the block, and where in the file that ends.
  std::string_view unused_;
  int64_t loaded_ = 0;
  /// Null for a plain file.
  std::unique_ptr<z_stream_s, End> gzip_;
  bool between_members_ = false;
};

[[noreturn]] void refuse_changed_file(const std::string& path, const char* how = "changed");

}  // namespace tbe
