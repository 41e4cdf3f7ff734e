// Delimited text as a stream of records. Quoting follows RFC 4180.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/skipped.h"
#include "data/text/text_stream.h"
#include "tbe/error.h"

namespace tbe {

constexpr size_t kLongestRecord = size_t{16} << 20;
constexpr size_t kMostColumns = size_t{1} << 16;

/// The text is not in the stated encoding. No setting can skip this error.
class BadEncoding : public InputError {
 public:
  explicit BadEncoding(const std::string& message) : InputError(message) {}
};

struct Dialect {
  char separator = ',';
  /// If false, a quote is a character like any other.
  bool quotes = true;
  std::string encoding = "UTF-8";
};

constexpr const char* kQuotesAdvice = "; if quotes are plain text here, set data.quotes = false";

/// The start of a line, in the text that a TextStream gives.
struct Position {
  int64_t offset = 0;
  int64_t line = 1;
};

/// Everything that is wrong with the file throws InputError.
class Records {
 public:
  /// `on_read` is called before each block is read, and may throw.
  Records(
      const std::string& path, const Dialect& dialect, std::function<void()> on_read = [] {},
      Rereading rereading = {});

  /// Moves to the next record without splitting it, and returns false at the end. It skips records
  /// that have only separators and spaces.
  bool next();
  /// Splits the record, or throws BadRow. The cells last until `next` or `seek`.
  const std::vector<std::string_view>& cells();
  /// The record as it is in the file. Splitting it may change the text.
  std::string_view text() const { return {record_.data(), record_.size()}; }

  /// Where the present record starts, and "file:line" for messages.
  Position position() const { return position_; }
  std::string where() const;
  /// The number of lines that the record spans.
  int64_t lines() const { return upcoming_.line - position_.line; }
  const TextStream& source() const { return source_; }

  /// Goes forward, so that `next` gives the record that starts there.
  void seek(Position position);

 private:
  bool read_more();
  size_t find(char wanted, size_t from) const;
  size_t end_of_record();
  bool is_blank() const;
  void split_plain();
  void split_quoted();
  char* unquote(char* from, const char* end);
  void check_encoding() const;
  [[noreturn]] void fail(const std::string& problem) const;

  TextStream source_;
  std::function<void()> on_read_;
  char separator_;
  bool quotes_;
  char newline_ = '\n';
  /// True if an earlier pass has checked the encoding of the same bytes.
  bool is_rereading_;

  /// Bytes [begin_, end_) are read and not yet used, and none before `quote_` is a quote.
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t quote_ = 0;
  /// The bytes before this offset are known to be UTF-8.
  size_t valid_end_ = 0;
  /// The position of `buffer_[begin_]` in the text.
  Position upcoming_;

  std::span<char> record_;
  bool has_quote_ = false;
  Position position_;
  std::vector<std::string_view> cells_;
};

}  // namespace tbe
