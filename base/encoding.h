// From bytes to text. All text inside tbe is UTF-8.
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

/// Turns a stream of bytes into UTF-8. The first bytes that are not of the encoding become a byte
/// that UTF-8 forbids, and end the text. So whoever reads that far can say where they are.
class Decoder {
 public:
  explicit Decoder(const std::string& encoding);

  /// Appends the text of the next bytes. Empty `bytes` mark the end. Returns false once it has
  /// ended.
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

/// The text of a whole file in UTF-8, or in the encoding of its byte-order mark. The mark is
/// dropped.
std::string decoded(std::string_view bytes);

/// Unicode's normal form C, in which "é" is one character. It returns `text` itself if that is
/// plainly in this form or is not UTF-8, and otherwise a view of `scratch`.
std::string_view composed(std::string_view text, std::string& scratch);

}  // namespace tbe
