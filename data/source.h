// A file as a stream of text: decompressed if it is gzip, and turned into UTF-8 if it is UTF-16.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "data/byte_stream.h"

namespace tbe {

/// From an encoding to UTF-8.
class Decoder {
 public:
  explicit Decoder(const char* encoding);

  /// Moves what it can of `from` to the end of `to`. False at bytes that are not of the encoding.
  bool decode(std::string_view& from, std::string& to);

 private:
  struct Close {
    void operator()(iconv_t handle) const { iconv_close(handle); }
  };
  std::unique_ptr<void, Close> handle_;
};

/// Everything that is wrong with the file throws InputError, such as being of another format.
class Source {
 public:
  explicit Source(const std::string& path);

  const std::string& name() const { return name_; }
  /// Returns how many bytes it has filled, which is 0 only at the end.
  size_t read(std::span<char> to);
  /// Only a plain file can jump. False if nothing was done.
  bool skip(int64_t bytes);
  /// The bytes of the file that each byte of text has taken so far.
  double density() const;

 private:
  bool decode_more();

  std::string name_;
  ByteStream file_;
  std::unique_ptr<Decoder> decoder_;
  std::string undecoded_;
  /// Text that comes before the rest of the file.
  std::string ready_;
  int64_t produced_ = 0;
};

}  // namespace tbe
