#include "data/text/byte_stream.h"

#include <fmt/format.h>
#include <zlib.h>

#include <cerrno>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

constexpr int64_t kHashedBlockBytes = 128 << 10;

}  // namespace

uint64_t FileHashes::whole() const {
  return XXH3_64bits(blocks.data(), blocks.size() * sizeof(uint64_t));
}

void refuse_changed_file(const std::string& path, const char* how) {
  throw InputError(fmt::format(
      "{} has {} since the job started. The same command resumes the job once the rows that it has "
      "trained on are as they were",
      printable(path), how));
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
  constexpr int kGzipOnly = 16 + MAX_WBITS;
  gzip_.reset(new z_stream());
  if (inflateInit2(gzip_.get(), kGzipOnly) != Z_OK) throw std::bad_alloc();
}

bool ByteStream::load_block() {
  const int64_t wanted = std::min(kHashedBlockBytes, rereading_.most_bytes - loaded_);
  if (file_.read(block_.get(), wanted).bad()) fail(std::generic_category().message(errno));
  unused_ = {block_.get(), static_cast<size_t>(file_.gcount())};
  const auto hash = [this] { return XXH3_64bits(unused_.data(), unused_.size()); };
  if (const FileHashes* expected = rereading_.expects; expected != nullptr && wanted > 0) {
    if (file_.gcount() < wanted) refuse_changed_file(path_, "become shorter");
    if (hash() != expected->blocks[loaded_ / kHashedBlockBytes]) refuse_changed_file(path_);
  }
  loaded_ += file_.gcount();
  if (FileHashes* recorded = rereading_.records; recorded != nullptr && !unused_.empty()) {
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
    if (between_members_ && unused_.front() == 0) {
      unused_.remove_prefix(1);
      continue;
    }
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(unused_.data()));
    stream.avail_in = unused_.size();
    const int status = inflate(&stream, Z_NO_FLUSH);
    unused_.remove_prefix(unused_.size() - stream.avail_in);
    if (status == Z_BUF_ERROR) fail("the gzip data is cut short");
    if (status != Z_OK && status != Z_STREAM_END)
      fail(between_members_ ? "something else follows the gzip data" : "the gzip data is damaged");
    between_members_ = status == Z_STREAM_END;
    if (between_members_) inflateReset(&stream);
  }
  return to.size() - stream.avail_out;
}

bool ByteStream::skip(int64_t bytes) {
  if (gzip_ || rereading_.records != nullptr) return false;
  const int64_t target = std::min(bytes_used() + bytes, rereading_.most_bytes);
  if (target > loaded_) {
    loaded_ = target / kHashedBlockBytes * kHashedBlockBytes;
    file_.clear();
    file_.seekg(loaded_);
    load_block();
  }
  unused_.remove_prefix(std::min<size_t>(target - bytes_used(), unused_.size()));
  return true;
}

void ByteStream::fail(const std::string& problem) const {
  throw InputError("cannot read " + printable(path_) + ": " + problem);
}

}  // namespace tbe
