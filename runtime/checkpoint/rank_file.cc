#include "runtime/checkpoint/rank_file.h"

#include <fmt/format.h>

#include "base/text.h"

namespace tbe {
namespace {

constexpr int64_t kWord = sizeof(uint64_t);

File open_or_damaged(const std::filesystem::path& path) {
  std::optional<File> file = File::open(path);
  if (!file) report_damage(path, "it is missing");
  return std::move(*file);
}

}  // namespace

RankLayout::RankLayout(const Manifest& manifest, int rank) {
  for (const StoredArray& array : manifest.arrays) {
    const std::optional<ShardPlan> own = array.plan.shard_on(rank);
    const int shard = own ? own->index : -1;
    places.push_back({shard, bytes, chunks});
    if (shard < 0) continue;
    bytes += array.rows_of(shard) * array.row_bytes(shard);
    chunks += array.chunks_of(shard);
  }
  for (Place& place : places) place.offset += chunks * kWord;
  bytes += chunks * kWord;
}

std::vector<RankLayout::Chunk> RankLayout::list_chunks(const Manifest& manifest) const {
  std::vector<Chunk> all;
  for (size_t a = 0; a < places.size(); ++a) {
    const int64_t count = places[a].shard < 0 ? 0 : manifest.arrays[a].chunks_of(places[a].shard);
    for (int64_t index = 0; index < count; ++index) all.push_back({a, index});
  }
  return all;
}

RankWriter::RankWriter(const std::filesystem::path& folder, const Manifest& manifest, int rank)
    : layout_(manifest, rank), file_(File::create(folder / rank_file_name(rank))) {
  std::vector<TensorEntry> tensors = {{"checksums", Dtype::kI64, {layout_.chunks}}};
  for (size_t a = 0; a < manifest.arrays.size(); ++a) {
    const StoredArray& array = manifest.arrays[a];
    if (const int shard = layout_.places[a].shard; shard >= 0)
      tensors.push_back(
          {array.name, array.type, {array.rows_of(shard), array.plan.width_of(shard)}});
  }
  start_ = safetensors_header(tensors);
  file_.reserve(std::ssize(start_) + layout_.bytes);
  offset_ = std::ssize(start_) + layout_.chunks * kWord;
}

void RankWriter::append(std::span<const char> chunk) {
  const uint64_t checksum = checksum_of(chunk);
  start_.append(reinterpret_cast<const char*>(&checksum), kWord);
  file_.stream(offset_, chunk);
  offset_ += std::ssize(chunk);
}

StoredFile RankWriter::finish() {
  file_.write(0, start_);
  file_.sync();
  return {offset_, checksum_of(start_)};
}

RankReader::RankReader(const std::filesystem::path& file, const Manifest& manifest, int rank)
    : manifest_(&manifest), layout_(manifest, rank), file_(open_or_damaged(file)) {
  constexpr int64_t kMaxHeaderBytes = 100 << 20;
  const StoredFile& stored = manifest.files[rank];
  if (const int64_t size = file_.size(); size != stored.bytes)
    report_damage(file_.path(), fmt::format("it has {} bytes, not {}", size, stored.bytes));
  header_bytes_ = stored.bytes - layout_.bytes;
  if (header_bytes_ < kWord || header_bytes_ > kMaxHeaderBytes)
    report_damage(file_.path(), "its size does not fit the manifest's arrays");
  std::string start(header_bytes_ + layout_.chunks * kWord, '\0');
  file_.read(0, start);
  if (checksum_of(start) != stored.checksum)
    report_damage(file_.path(), "the checksum of its header is wrong");
  checksums_.resize(layout_.chunks);
  start.copy(reinterpret_cast<char*>(checksums_.data()), layout_.chunks * kWord, header_bytes_);
}

void RankReader::read_verified(size_t array, int64_t first, int64_t count, char* to) const {
  const int64_t row_bytes = manifest_->arrays[array].row_bytes(layout_.places[array].shard);
  file_.read(header_bytes_ + layout_.places[array].offset + first * row_bytes,
             std::span(to, count * row_bytes));
}

void RankReader::read_ahead(RankLayout::Chunk first, int64_t chunks) const {
  const StoredArray& array = manifest_->arrays[first.array];
  const RankLayout::Place& place = layout_.places[first.array];
  // The kernel cuts a long request short.
  for (int64_t index = first.index;
       index < std::min(first.index + chunks, array.chunks_of(place.shard)); ++index) {
    file_.read_ahead(
        header_bytes_ + place.offset + index * array.chunk_rows * array.row_bytes(place.shard),
        array.rows_in(place.shard, index) * array.row_bytes(place.shard));
  }
}

void RankReader::read_chunk(RankLayout::Chunk chunk, char* to) const {
  const StoredArray& array = manifest_->arrays[chunk.array];
  const RankLayout::Place& place = layout_.places[chunk.array];
  const int64_t first = chunk.index * array.chunk_rows;
  const int64_t count = array.rows_in(place.shard, chunk.index);
  read_verified(chunk.array, first, count, to);
  if (checksum_of(std::span(to, count * array.row_bytes(place.shard))) ==
      checksums_[place.first_chunk + chunk.index])
    return;
  report_damage(file_.path(), fmt::format("the checksum of its rows {} to {} of {} is wrong", first,
                                          first + count - 1, quote(array.name)));
}

void RankReader::read(size_t index, int64_t first, int64_t count, char* to) const {
  const StoredArray& stored = array(index);
  std::vector<char> buffer;
  for (int64_t taken = 0; count > 0; first += taken, count -= taken) {
    const int64_t row_bytes = stored.row_bytes(shard_of(index));
    const RankLayout::Chunk chunk{index, first / stored.chunk_rows};
    const int64_t rows = stored.rows_in(shard_of(index), chunk.index);
    const int64_t skipped = first % stored.chunk_rows;
    taken = std::min(count, rows - skipped);
    if (taken < rows) buffer.resize(rows * row_bytes);
    read_chunk(chunk, taken < rows ? buffer.data() : to);
    if (taken < rows) std::copy_n(&buffer[skipped * row_bytes], taken * row_bytes, to);
    to += taken * row_bytes;
  }
}

void RankReader::verify(const std::function<void()>& progress) const {
  std::vector<char> buffer;
  for (const RankLayout::Chunk& chunk : layout_.list_chunks(*manifest_)) {
    const StoredArray& array = manifest_->arrays[chunk.array];
    buffer.resize(std::max<size_t>(
        buffer.size(), array.rows_in(layout_.places[chunk.array].shard, 0) * array.row_bytes()));
    read_chunk(chunk, buffer.data());
    progress();
  }
}

}  // namespace tbe
