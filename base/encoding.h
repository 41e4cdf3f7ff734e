// Decoding of bytes into text. All text inside tbe is UTF-8.
#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

namespace tbe {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// The encoding that a byte-order mark at the start of a file names, or else `otherwise`.
std::string marked_encoding(std::string_view start, const std::string& otherwise = "UTF-8");

bool is_known_encoding(const std::string& name);

/// Turns a stream of bytes into UTF-8. The first invalid bytes end the text and become a byte that
/// UTF-8 forbids, so that a reader who gets that far can report their position.
class Decoder {
 public:
  explicit Decoder(const std::string& encoding);

  /// Appends the decoded `bytes` to `text`. Empty `bytes` mark the end of the input. Returns false
  /// once the text has ended.
  bool decode(std::string_view bytes, std::string& text);

 private:
  struct Close {
    void operator()(iconv_t handle) const { iconv_close(handle); }
  };
  /// Null once the text has ended.
  std::unique_ptr<void, Close> handle_;
  /// The start of a character whose other bytes are yet to come.
  std::string pending_;
};

/// Decodes a whole file from the encoding of its byte-order mark, or else from UTF-8. The mark is
/// dropped.
std::string decoded(std::string_view bytes);

/// Converts to Unicode's normal form C, in which "é" is one character. Returns `text` itself if it
/// is plainly in this form or is not UTF-8, and otherwise a view of `scratch`.
std::string_view composed(std::string_view text, std::string& scratch);

}  // namespace tbe
