#include "data/text/text_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlock = size_t{64} << 10;

struct Signature {
  std::string_view bytes;
  const char* format;
  size_t offset = 0;
};

constexpr std::array kSignatures = std::to_array<Signature>({
    {"PAR1\x15", "a Parquet file inside gzip"},
    {"PK\3\4", "a zip archive"},
    {"PK\5\6", "a zip archive"},
    {"\xd0\xcf\x11\xe0", "an Excel xls workbook"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd"},
    {"1AY&SY", "compressed with bzip2", 4},
    {"\3757zXZ", "compressed with xz"},
    {"\x04\x22\x4d\x18", "compressed with LZ4"},
    {"\x1f\x8b", "compressed with gzip twice"},
    {"ustar\0"sv, "a tar archive", 257},
    {"ustar  \0"sv, "a tar archive", 257},
    {"ARROW1\0"sv, "an Arrow or Feather file"},
    {"Obj\1", "an Avro file"},
    {"SQLite format 3\0"sv, "an SQLite database"},
    {"\x93NUMPY", "a NumPy array"},
    {"{\"", "JSON"},
    {"[{\"", "JSON"},
});

const char* foreign_format(std::string_view start) {
  const auto holds = [&](std::string_view part) { return start.find(part) != start.npos; };
  if (start.starts_with("PK\3\4") && holds("xl/")) return "an Excel xlsx workbook";
  for (const auto& [bytes, format, offset] : kSignatures) {
    if (offset <= start.size() && start.substr(offset).starts_with(bytes)) return format;
  }
  return nullptr;
}

}  // namespace

TextStream::TextStream(const std::string& path, const std::string& encoding, Rereading rereading)
    : name_(printable(path)), file_(path, rereading), ready_(kBlock, '\0') {
  ready_.resize(file_.read(ready_));
  if (const char* format = foreign_format(ready_)) {
    throw InputError(fmt::format(
        "{} is {}, which tbe does not read: save it as Parquet, or as CSV, plain or gzip", name_,
        format));
  }
  encoding_ = marked_encoding(ready_, encoding);
  if (!same_but_case(encoding_, "UTF-8"))
    decoder_.emplace(encoding_).decode(std::exchange(ready_, {}), ready_);
  if (const size_t zero = ready_.find('\0'); zero != std::string::npos) {
    throw InputError(fmt::format(
        "{}:{}: a zero byte shows that this is not text in {}: if it is text, {}", name_,
        1 + std::ranges::count(ready_.substr(0, zero), '\n'), encoding_, kEncodingAdvice));
  }
}

size_t TextStream::read(std::span<char> to) {
  while (decoder_ && ready_.empty()) {
    std::string bytes(kBlock, '\0');
    bytes.resize(file_.read(bytes));
    if (!decoder_->decode(bytes, ready_)) break;
  }
  size_t count = ready_.copy(to.data(), to.size());
  ready_.erase(0, count);
  if (!decoder_) count += file_.read(to.subspan(count));
  produced_ += static_cast<int64_t>(count);
  return count;
}

bool TextStream::skip(int64_t bytes) { return !decoder_ && ready_.empty() && file_.skip(bytes); }

double TextStream::density() const {
  return static_cast<double>(file_.bytes_used()) /
         static_cast<double>(std::max<int64_t>(1, produced_ + std::ssize(ready_)));
}

}  // namespace tbe
