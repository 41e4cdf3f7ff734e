#include "data/source.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <utility>

#include "config/text.h"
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
    {"PAR1\x15", "a Parquet file"},
    {"PAR1\0"sv, "a Parquet file"},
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
  if (start.starts_with("PAR1") && holds("\0"sv)) return "a Parquet file";
  for (const auto& [bytes, format, offset] : kSignatures) {
    if (offset <= start.size() && start.substr(offset).starts_with(bytes)) return format;
  }
  return nullptr;
}

// Without a byte-order mark, UTF-16 shows by the zeros of its first two letters.
const char* wide_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  if (start.size() < 4 || (start[0] == 0) == (start[1] == 0)) return nullptr;
  if ((start[0] == 0) != (start[2] == 0) || (start[1] == 0) != (start[3] == 0)) return nullptr;
  return start[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

}  // namespace

Decoder::Decoder(const char* encoding) {
  iconv_t handle = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(handle) == -1)
    throw SystemError(fmt::format("this system's iconv does not know {}", encoding));
  handle_.reset(handle);
}

bool Decoder::decode(std::string_view& from, std::string& to) {
  size_t room = 3 * from.size();
  to.resize(to.size() + room);
  char* in = const_cast<char*>(from.data());
  char* out = to.data() + to.size() - room;
  size_t left = from.size();
  const bool sound = iconv(handle_.get(), &in, &left, &out, &room) != SIZE_MAX || errno == EINVAL;
  from.remove_prefix(from.size() - left);
  to.resize(to.size() - room);
  return sound;
}

Source::Source(const std::string& path)
    : name_(printable(path)), file_(path), ready_(kBlock, '\0') {
  ready_.resize(file_.read(ready_));
  if (const char* format = foreign_format(ready_)) {
    throw InputError(fmt::format("{} is {}, which tbe does not read: save it as CSV, plain or gzip",
                                 name_, format));
  }
  if (const char* encoding = wide_encoding(ready_)) {
    decoder_ = std::make_unique<Decoder>(encoding);
    undecoded_ = std::exchange(ready_, {});
    decode_more();
  }
  if (ready_.find('\0') != std::string::npos)
    throw InputError(fmt::format("{} is not text, plain or gzip: it holds a zero byte", name_));
}

bool Source::decode_more() {
  const size_t kept = undecoded_.size();
  undecoded_.resize(kept + kBlock);
  const size_t count = file_.read(std::span(undecoded_).subspan(kept));
  std::string_view rest(undecoded_.data(), kept + count);
  if (!decoder_->decode(rest, ready_) || (count == 0 && !rest.empty()))
    throw InputError(fmt::format("{} starts as UTF-16 text, and is cut short or damaged", name_));
  undecoded_ = std::string(rest);
  return count > 0;
}

size_t Source::read(std::span<char> to) {
  while (decoder_ && ready_.empty() && decode_more()) {
  }
  size_t count = ready_.copy(to.data(), to.size());
  ready_.erase(0, count);
  if (!decoder_) count += file_.read(to.subspan(count));
  produced_ += static_cast<int64_t>(count);
  return count;
}

bool Source::skip(int64_t bytes) { return !decoder_ && ready_.empty() && file_.skip(bytes); }

double Source::density() const {
  return static_cast<double>(file_.bytes_used()) /
         static_cast<double>(std::max<int64_t>(1, produced_ + std::ssize(ready_)));
}

}  // namespace tbe
