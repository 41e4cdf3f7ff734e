#include "data/text/byte_stream.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"
#include "data/source.h"
#include "tbe/error.h"

namespace tbe {
namespace {

constexpr int64_t kHashedBlockBytes = 128 << 10;
constexpr int kGzipOnly = 16 + MAX_WBITS;

}  // namespace

uint64_t FileIndex::whole() const {
  return XXH3_64bits(blocks.data(), blocks.size() * sizeof(uint64_t));
}

void ByteStream::End::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

ByteStream::ByteStream(const std::string& path, Rereading rereading)
    : path_(path),
      rereading_(rereading),
      file_(path, std::ios::binary),
      block_(new char[kHashedBlockBytes]) {
  if (!file_) fail(std::generic_category().message(errno));
  if (rereading.expects != nullptr) rereading_.most_bytes = rereading.expects->bytes;
  load_block();
  if (!unused_.starts_with("\x1f\x8b")) return;
  gzip_.reset(new z_stream());
  if (inflateInit2(gzip_.get(), kGzipOnly) != Z_OK) throw std::bad_alloc();
}

bool ByteStream::load_block() {
  const int64_t wanted = std::min(kHashedBlockBytes, rereading_.most_bytes - loaded_);
  if (file_.read(block_.get(), wanted).bad()) fail(std::generic_category().message(errno));
  unused_ = {block_.get(), static_cast<size_t>(file_.gcount())};
  const auto hash = [this] { return XXH3_64bits(unused_.data(), unused_.size()); };
  if (const FileIndex* expected = rereading_.expects; expected != nullptr && wanted > 0) {
    if (file_.gcount() < wanted) refuse_changed_file(path_, "become shorter");
    if (hash() != expected->blocks[loaded_ / kHashedBlockBytes]) refuse_changed_file(path_);
  }
  loaded_ += file_.gcount();
  if (FileIndex* recorded = rereading_.records; recorded != nullptr && !unused_.empty()) {
    recorded->blocks.push_back(hash());
    recorded->bytes = loaded_;
  }
  return !unused_.empty();
}

size_t ByteStream::read(std::span<char> to) {
  if (gzip_) return inflate_into(to);
  size_t filled = 0;
  while (filled < to.size() && (!unused_.empty() || load_block())) {
    const size_t count = unused_.copy(to.data() + filled, to.size() - filled);
    unused_.remove_prefix(count);
    filled += count;
  }
  return filled;
}

size_t ByteStream::inflate_into(std::span<char> to) {
  z_stream& stream = *gzip_;
  stream.next_out = reinterpret_cast<Bytef*>(to.data());
  for (stream.avail_out = to.size(); stream.avail_out > 0;) {
    if (unused_.empty() && !load_block() && between_members_) break;
    // Tapes pad a file with zeros.
    if (between_members_ && (trailer_bytes_ > 0 || unused_.front() == 0)) {
      trailer_bytes_ = std::max(0, trailer_bytes_ - 1);
      unused_.remove_prefix(1);
      continue;
    }
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(unused_.data()));
    stream.avail_in = unused_.size();
    const int status = inflate(&stream, rereading_.records == nullptr ? Z_NO_FLUSH : Z_BLOCK);
    unused_.remove_prefix(unused_.size() - stream.avail_in);
    if (status == Z_BUF_ERROR && unused_.empty()) fail("the gzip data is cut short");
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      fail(between_members_ ? "something else follows the gzip data" : "the gzip data is damaged");
    between_members_ = status == Z_STREAM_END;
    if (between_members_) {
      inflateReset2(&stream, kGzipOnly);
    } else if (rereading_.records != nullptr) {
      note_access_point(unpacked_ + std::ssize(to) - stream.avail_out);
    }
  }
  unpacked_ += std::ssize(to) - stream.avail_out;
  return to.size() - stream.avail_out;
}

void ByteStream::note_access_point(int64_t unpacked) {
  // zlib tells in these bits that it stands between two blocks, and that the last has begun.
  constexpr int kBetweenBlocks = 128;
  constexpr int kLastBlock = 64;
  std::vector<AccessPoint>& points = rereading_.records->points;
  if ((gzip_->data_type & (kBetweenBlocks | kLastBlock)) != kBetweenBlocks ||
      bytes_used() - (points.empty() ? 0 : points.back().packed) < rereading_.point_distance)
    return;
  std::string window(size_t{1} << MAX_WBITS, '\0');
  uInt size = 0;
  inflateGetDictionary(gzip_.get(), reinterpret_cast<Bytef*>(window.data()), &size);
  window.resize(size);
  points.push_back({bytes_used(), unpacked, gzip_->data_type & 7, std::move(window)});
}

int64_t ByteStream::next_start(int64_t after) const {
  constexpr int64_t kPlainDistance = 1 << 20;
  if (!gzip_) return after + kPlainDistance;
  const std::vector<AccessPoint>& points = rereading_.records->points;
  return points.empty() || points.back().unpacked <= after ? INT64_MAX : points.back().unpacked;
}

void ByteStream::go_to(int64_t offset) {
  if (offset < bytes_used() || offset >= loaded_) {
    loaded_ = offset / kHashedBlockBytes * kHashedBlockBytes;
    file_.clear();
    file_.seekg(loaded_);
    load_block();
  }
  unused_.remove_prefix(std::min<size_t>(offset - bytes_used(), unused_.size()));
}

bool ByteStream::skip(int64_t bytes) {
  if (rereading_.records != nullptr || (gzip_ && rereading_.expects == nullptr)) return false;
  if (!gzip_) {
    go_to(std::min(bytes_used() + bytes, rereading_.most_bytes));
    return true;
  }
  const int64_t target = unpacked_ + bytes;
  const std::vector<AccessPoint>& points = rereading_.expects->points;
  const auto beyond = std::ranges::upper_bound(points, target, {}, &AccessPoint::unpacked);
  if (beyond == points.begin() || std::prev(beyond)->unpacked <= unpacked_) return false;
  const AccessPoint& point = *std::prev(beyond);
  go_to(point.packed - 1);
  inflateReset2(gzip_.get(), -MAX_WBITS);
  inflatePrime(gzip_.get(), point.bits, static_cast<uint8_t>(unused_.front()) >> (8 - point.bits));
  unused_.remove_prefix(1);
  inflateSetDictionary(gzip_.get(), reinterpret_cast<const Bytef*>(point.window.data()),
                       point.window.size());
  unpacked_ = point.unpacked;
  between_members_ = false;
  trailer_bytes_ = 8;
  std::string unwanted(std::min(target - unpacked_, kHashedBlockBytes), '\0');
  while (inflate_into(
             std::span(unwanted).first(std::min(target - unpacked_, std::ssize(unwanted)))) > 0) {
  }
  return true;
}

void ByteStream::fail(const std::string& problem) const {
  throw InputError("cannot read " + printable(path_) + ": " + problem);
}

}  // namespace tbe
