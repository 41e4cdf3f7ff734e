// A file as a stream of text: decompressed if it is gzip, and turned into UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/encoding.h"
#include "data/text/byte_stream.h"

namespace tbe {

/// What to tell the user of a file that is not in its encoding.
constexpr const char* kEncodingAdvice =
    R"(set data.encoding to the file's own, such as "windows-1252", "gbk" or "utf-16le")";

/// Everything that is wrong with the file throws InputError, such as being of another format.
/// Bytes that are not of the encoding come out as bytes that are not UTF-8.
class TextStream {
 public:
  /// A byte-order mark overrides `encoding`.
  TextStream(const std::string& path, const std::string& encoding, Rereading rereading);

  const std::string& name() const { return name_; }
  const std::string& encoding() const { return encoding_; }
  /// Returns how many bytes it has filled, which is 0 only at the end.
  size_t read(std::span<char> to);
  /// These two are ByteStream's, but only a UTF-8 file can skip.
  bool skip(int64_t bytes);
  int64_t next_start(int64_t after) const { return decoder_ ? INT64_MAX : file_.next_start(after); }
  /// The bytes of the file that each byte of text has taken so far.
  double density() const;

 private:
  std::string name_;
  ByteStream file_;
  std::string encoding_;
  /// A UTF-8 file needs no decoder.
  std::optional<Decoder> decoder_;
  /// Text that has been read from the file and not yet handed out.
  std::string ready_;
  int64_t produced_ = 0;
};

}  // namespace tbe
