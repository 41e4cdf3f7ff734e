#include "data/text/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/text.h"

namespace tbe {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
// The buffer has this many spare bytes, so that a record can be read in whole words.
constexpr size_t kSlack = sizeof(uint64_t);

// Returns '\r' if the first line end outside quotes is a bare carriage return, and '\n' otherwise.
char newline_of(std::string_view text) {
  const size_t first = text.find_first_of("\r\n");
  bool quoted = false;
  size_t at = 0;
  for (; at < text.size() && (quoted || (text[at] != '\r' && text[at] != '\n')); ++at)
    quoted = quoted != (text[at] == '"');
  if (at == text.size()) at = first;  // as after 5" nails
  const size_t after = text.find_first_not_of('\r', at);
  return after == text.npos || text[after] == '\n' ? '\n' : '\r';
}

}  // namespace

Records::Records(const std::string& path, const Dialect& dialect, std::function<void()> on_read,
                 Rereading rereading)
    : source_(path, dialect.encoding, rereading),
      on_read_(std::move(on_read)),
      separator_(dialect.separator),
      quotes_(dialect.quotes),
      is_rereading_(rereading.expects != nullptr),
      buffer_(kBufferBytes + kSlack) {
  read_more();
  const std::string_view text(buffer_.data(), end_);
  if (text.starts_with(kByteOrderMark)) {
    begin_ = kByteOrderMark.size();
    upcoming_.offset = std::ssize(kByteOrderMark);
  }
  newline_ = newline_of(text);
}

std::string Records::where() const { return fmt::format("{}:{}", source_.name(), position_.line); }

// Keeps the unused bytes, and moves them to the front.
bool Records::read_more() {
  on_read_();
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  quote_ = 0;
  if (end_ == buffer_.size() - kSlack) {
    if (end_ >= kLongestRecord) {
      throw InputError(fmt::format("{}: the row is longer than {}; is a quote left open?", where(),
                                   format_bytes(kLongestRecord)));
    }
    buffer_.resize(2 * end_ + kSlack);
  }
  const size_t before = end_;
  for (size_t count = 1; count > 0 && end_ < buffer_.size() - kSlack; end_ += count)
    count = source_.read({buffer_.data() + end_, buffer_.size() - kSlack - end_});
  const std::string_view text(buffer_.data(), end_);
  valid_end_ = is_rereading_ || is_ascii(text) ? end_ : utf8_length(text);
  return end_ > before;
}

size_t Records::find(char wanted, size_t from) const {
  return std::min(end_, std::string_view(buffer_.data(), end_).find(wanted, from));
}

// The line break that ends the record at `begin_`, or `end_` if it has not been read yet.
size_t Records::end_of_record() {
  size_t end = find(newline_, begin_);
  if (quote_ <= begin_) quote_ = quotes_ ? find('"', begin_) : end_;
  for (size_t quote = quote_; quote < end; quote = find('"', quote + 1)) {
    size_t cell = quote;
    while (cell > begin_ && buffer_[cell - 1] == ' ') --cell;
    if (cell > begin_ && buffer_[cell - 1] != separator_) continue;  // as in 5" nails
    quote = find('"', quote + 1);
    while (quote + 1 < end_ && buffer_[quote + 1] == '"') quote = find('"', quote + 2);
    if (quote > end) end = find(newline_, quote);
  }
  return end;
}

// Some old programs end a file with Ctrl-Z.
bool Records::is_blank() const {
  for (size_t at = 0; at < record_.size(); ++at) {
    const char c = record_[at];
    if (c == '"' && text().substr(at).starts_with("\"\"") &&
        !text().substr(at + 2).starts_with('"')) {
      ++at;
    } else if (c != separator_ && c != ' ' && c != '\t' && c != '\x1a') {
      return false;
    }
  }
  return true;
}

bool Records::next() {
  cells_.clear();
  do {
    position_ = upcoming_;
    size_t end = end_of_record();
    for (bool more = true; end == end_ && more; end = end_of_record()) more = read_more();
    if (begin_ == end_) return false;
    record_ = std::span(buffer_).subspan(begin_, end - begin_);
    has_quote_ = quote_ < end;
    upcoming_.line += 1 + (has_quote_ ? std::ranges::count(record_, newline_) : 0);
    const size_t used = std::min(end + 1, end_) - begin_;
    upcoming_.offset += static_cast<int64_t>(used);
    begin_ += used;
    while (text().ends_with('\r')) record_ = record_.first(record_.size() - 1);
    if (text().starts_with('\n')) record_ = record_.subspan(1);  // of a CRLF among CRs
  } while (is_blank());
  if (begin_ > valid_end_) check_encoding();
  return true;
}

void Records::seek(Position position) {
  int64_t distance = position.offset - upcoming_.offset;
  upcoming_ = position;
  while (std::cmp_greater(distance, end_ - begin_)) {
    distance -= static_cast<int64_t>(end_ - std::exchange(begin_, end_));
    if (source_.skip(distance)) distance = 0;
    if (!read_more()) return;
  }
  begin_ += distance;
}

void Records::fail(const std::string& problem) const {
  throw BadRow(
      fmt::format("{}: column {}: {}{}", where(), cells_.size() + 1, problem, kQuotesAdvice));
}

// Adds the quoted cell at `from`, unescaped in place and with its line ends as LF. Returns what
// follows it.
char* Records::unquote(char* from, const char* end) {
  char* const cell = from++;
  for (char* to = cell;; *to++ = *from++) {
    if (from == end) fail("its quote is never closed");
    if (*from == '\r') *(from + 1 != end && from[1] == '\n' ? ++from : from) = '\n';
    if (*from != '"') continue;
    ++from;
    if (from != end && *from == '"') continue;
    while (from != end && *from == ' ') ++from;
    if (from != end && *from != separator_) fail("there is text after its closing quote");
    cells_.emplace_back(cell, to);
    return from;
  }
}

void Records::split_quoted() {
  char* const end = record_.data() + record_.size();
  for (char* at = record_.data(); cells_.size() <= kMostColumns; ++at) {
    if (char* first = std::find_if(at, end, [](char c) { return c != ' '; });
        first != end && *first == '"') {
      at = unquote(first, end);
    } else {
      at += cells_.emplace_back(at, std::find(at, end, separator_)).size();
    }
    if (at == end) return;
  }
}

// Cells are short, so it finds the separators of eight bytes at once.
void Records::split_plain() {
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  const uint64_t pattern = 0x0101010101010101 * static_cast<uint64_t>(separator_);
  const char* cell = record_.data();
  const char* const end = cell + record_.size();
  for (const char* at = cell; at < end && cells_.size() <= kMostColumns; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, at, sizeof(word));
    word ^= pattern;
    for (uint64_t hits = ~(((word & kLowBits) + kLowBits) | word | kLowBits); hits != 0;
         hits &= hits - 1) {
      const char* const stop = at + std::countr_zero(hits) / 8;
      if (stop >= end) break;
      cells_.emplace_back(std::exchange(cell, stop + 1), stop);
    }
  }
  cells_.emplace_back(cell, end);
}

void Records::check_encoding() const {
  const size_t valid = utf8_length(text());
  if (valid == record_.size()) return;
  throw BadEncoding(
      fmt::format("{}:{}: the text is not {}: {}", source_.name(),
                  position_.line + std::ranges::count(text().substr(0, valid), newline_),
                  source_.encoding(), kEncodingAdvice));
}

const std::vector<std::string_view>& Records::cells() {
  // Splitting removes quotes in place, so a second time would find other cells.
  if (cells_.empty()) has_quote_ ? split_quoted() : split_plain();
  if (cells_.size() > kMostColumns)
    throw BadRow(fmt::format("{}: the row has more than {} columns", where(), kMostColumns));
  return cells_;
}

}  // namespace tbe
