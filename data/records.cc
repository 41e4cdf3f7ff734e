#include "data/records.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "config/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

constexpr size_t kBlock = size_t{256} << 10;
constexpr size_t kLongestRecord = size_t{16} << 20;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The commonest candidate outside quotes. A bar is the last resort, because bags hold bars too.
char separator_of(std::string_view line) {
  std::string bare;
  bool quoted = false;
  for (const char c : line) {
    quoted = quoted != (c == '"');
    if (!quoted) bare += c;
  }
  const auto count = [&](char c) { return std::ranges::count(bare, c); };
  if (count('\t') > 0) return '\t';
  if (count(';') > count(',')) return ';';
  return count(',') == 0 && count('|') > 0 ? '|' : ',';
}

}  // namespace

void Records::Close::operator()(gzFile_s* file) const { gzclose(file); }

Records::Records(const std::string& path, std::function<void()> on_read)
    : name_(printable(path)), on_read_(std::move(on_read)), buffer_(kBlock) {
  file_.reset(gzopen(path.c_str(), "rbe"));
  if (!file_) {
    throw InputError(
        fmt::format("cannot read {}: {}", name_, std::generic_category().message(errno)));
  }
  gzbuffer(file_.get(), kBlock / 4);
  read_more();
  detect_dialect();
}

std::string Records::where() const { return fmt::format("{}:{}", name_, position_.line); }

void Records::detect_dialect() {
  std::string_view text(buffer_.data(), end_);
  if (text.find('\0') != std::string_view::npos) {
    throw InputError(
        fmt::format("{} is not UTF-8 text, plain or gzip: it holds a zero byte", name_));
  }
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
    begin_ = kByteOrderMark.size();
    upcoming_.offset = std::ssize(kByteOrderMark);
  }
  if (text.find('\n') == std::string_view::npos && text.find('\r') < text.size() - 1)
    newline_ = '\r';
  text.remove_prefix(std::min(text.size(), text.find_first_not_of("\r\n")));
  separator_ = separator_of(text.substr(0, text.find(newline_)));
}

// Keeps the unused bytes, and moves them to the front.
bool Records::read_more() {
  on_read_();
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  quote_ = 0;
  if (end_ == buffer_.size()) {
    if (end_ >= kLongestRecord) {
      throw InputError(fmt::format("{}: the row is longer than {}; is a quote left open?", where(),
                                   format_bytes(kLongestRecord)));
    }
    buffer_.resize(2 * end_);
  }
  const int count = gzread(file_.get(), buffer_.data() + end_, buffer_.size() - end_);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status != Z_OK) {
    throw InputError(fmt::format("cannot read {}: {}", name_,
                                 status == Z_ERRNO       ? std::generic_category().message(errno)
                                 : status == Z_BUF_ERROR ? "the gzip data is cut short"
                                                         : "the gzip data is damaged"));
  }
  end_ += count;
  return count > 0;
}

size_t Records::find(char wanted, size_t from) const {
  return std::min(end_, std::string_view(buffer_.data(), end_).find(wanted, from));
}

// The line break that ends the record at `begin_`, or `end_` if it has not been read yet.
size_t Records::end_of_record() {
  size_t end = find(newline_, begin_);
  if (quote_ <= begin_) quote_ = find('"', begin_);
  for (size_t quote = quote_; quote < end; quote = find('"', quote + 1)) {
    if (quote > begin_ && buffer_[quote - 1] != separator_) continue;  // as in 5" nails
    quote = find('"', quote + 1);
    while (quote + 1 < end_ && buffer_[quote + 1] == '"') quote = find('"', quote + 2);
    if (quote > end) end = find(newline_, quote);
  }
  return end;
}

bool Records::next() {
  do {
    position_ = upcoming_;
    size_t end = end_of_record();
    for (bool more = true; end == end_ && more; end = end_of_record()) more = read_more();
    if (begin_ == end_) return false;
    record_ = std::span(buffer_).subspan(begin_, end - begin_);
    upcoming_.line += 1 + (quote_ < end ? std::ranges::count(record_, newline_) : 0);
    const size_t used = std::min(end + 1, end_) - begin_;
    upcoming_.offset += static_cast<int64_t>(used);
    begin_ += used;
    while (!record_.empty() && record_.back() == '\r') record_ = record_.first(record_.size() - 1);
  } while (record_.empty());
  return true;
}

void Records::seek(Position position) {
  int64_t distance = position.offset - upcoming_.offset;
  upcoming_ = position;
  while (std::cmp_greater(distance, end_ - begin_)) {
    distance -= static_cast<int64_t>(end_ - std::exchange(begin_, end_));
    // Only a plain file can jump.
    if (gzdirect(file_.get()) != 0 && gzseek(file_.get(), distance, SEEK_CUR) >= 0) distance = 0;
    if (!read_more()) return;
  }
  begin_ += distance;
}

// Adds the quoted cell at `from`, unescaped in place, and returns what follows it.
char* Records::unquote(char* from, const char* end) {
  const auto fail = [&](const char* problem) {
    throw InputError(fmt::format("{}: column {}: {}", where(), cells_.size() + 1, problem));
  };
  char* const cell = from++;
  for (char* to = cell;; *to++ = *from++) {
    if (from == end) fail("its quote is never closed");
    if (*from != '"') continue;
    ++from;
    if (from != end && *from == '"') continue;
    if (from != end && *from != separator_) fail("there is text after its closing quote");
    cells_.emplace_back(cell, to);
    return from;
  }
}

const std::vector<std::string_view>& Records::cells() {
  cells_.clear();
  char* const end = record_.data() + record_.size();
  for (char* at = record_.data();; ++at) {
    if (at != end && *at == '"') {
      at = unquote(at, end);
    } else {
      auto* const stop = static_cast<char*>(std::memchr(at, separator_, end - at));
      cells_.emplace_back(at, stop == nullptr ? end : stop);
      at += cells_.back().size();
    }
    if (at == end) return cells_;
  }
}

}  // namespace tbe
