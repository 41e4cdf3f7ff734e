// A delimited text file, plain or gzip, as a stream of records. Quoting follows RFC 4180.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace tbe {

/// The start of a line, in the uncompressed text.
struct Position {
  int64_t offset = 0;
  int64_t line = 1;
};

/// Everything that is wrong with the file throws InputError.
class Records {
 public:
  /// `on_read` is called before each block is read, and may throw.
  explicit Records(const std::string& path, std::function<void()> on_read = [] {});

  /// Moves to the next record that is not blank, without looking at its cells. False at the end.
  bool next();
  /// Splits the record, which may be done once. The cells last until `next` or `seek`.
  const std::vector<std::string_view>& cells();
  /// As it is in the file, until it is split.
  std::string_view text() const { return {record_.data(), record_.size()}; }

  /// Where the present record starts, and "file:line" for messages.
  Position position() const { return position_; }
  std::string where() const;

  /// Goes forward, so that `next` gives the record that starts there.
  void seek(Position position);

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
  };

  bool read_more();
  void detect_dialect();
  size_t find(char wanted, size_t from) const;
  size_t end_of_record();
  char* unquote(char* from, const char* end);

  std::string name_;
  std::function<void()> on_read_;
  std::unique_ptr<gzFile_s, Close> file_;
  char separator_ = ',';
  char newline_ = '\n';

  /// Bytes [begin_, end_) are read and not yet used, and none before `quote_` is a quote.
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t quote_ = 0;
  /// Of `buffer_[begin_]`.
  Position upcoming_;

  std::span<char> record_;
  Position position_;
  std::vector<std::string_view> cells_;
};

}  // namespace tbe
