#include "runtime/checkpoint/shard_writer.h"

#include <cstring>

namespace tbe {
namespace {

// A value is an infinity or a NaN if all bits of its exponent are set.
template <class Bits>
bool lacks_full_exponent(std::span<const char> bytes, Bits exponent) {
  Bits found = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof(bits));
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found == 0;
}

bool all_finite(std::span<const char> bytes, Dtype type) {
  if (type == Dtype::kF32) return lacks_full_exponent<uint32_t>(bytes, 0x7f800000);
  if (type != Dtype::kF16 && type != Dtype::kBf16) return true;
  return lacks_full_exponent<uint16_t>(bytes, type == Dtype::kF16 ? 0x7c00 : 0x7f80);
}

}  // namespace

void link_layers(const std::filesystem::path& parent, const std::filesystem::path& folder,
                 const Manifest& child, const std::string& name) {
  for (size_t layer = 0; layer < child.layers.size(); ++layer) {
    const std::string linked = layer_prefix(layer) + name;
    std::error_code error;
    std::filesystem::create_hard_link(parent / (layer + 1 < child.layers.size() ? linked : name),
                                      folder / linked, error);
    if (error) refuse_path("write", folder / linked, error.value());
  }
}

ShardWriter::ShardWriter(Context& context, const Snapshot& snapshot, std::filesystem::path folder,
                         std::filesystem::path parent)
    : device_(context.device()),
      rank_(context.rank()),
      snapshot_(snapshot),
      stored_(snapshot.manifest.as_stored()),
      layout_(stored_, rank_),
      chunks_(layout_.list_chunks(stored_)),
      folder_(std::move(folder)),
      parent_(std::move(parent)) {}

ShardWriter::~ShardWriter() {
  is_cancelled_ = true;
  if (thread_.valid()) thread_.wait();
}

std::span<const char> ShardWriter::fetch(RowMover& mover, RankLayout::Chunk chunk) const {
  const StoredArray& stored = stored_.arrays[chunk.array];
  const LiveArray& live = snapshot_.arrays[chunk.array];
  const int shard = layout_.places[chunk.array].shard;
  const Slice rows{chunk.index * stored.chunk_rows, stored.rows_in(shard, chunk.index)};
  return live.fetch ? live.fetch(mover, rows)
                    : mover.fetch(live.place_of(rows, {0, stored.plan.width_of(shard)}));
}

void ShardWriter::write_chunks(const std::function<std::span<const char>(size_t)>& chunk) {
  link_layers(parent_, folder_, stored_, rank_file_name(rank_));
  RankWriter writer(folder_, stored_, rank_);
  for (; written_ < chunks_.size(); ++written_) {
    if (is_cancelled_) return;
    const std::span<const char> rows = chunk(written_);
    writer.append(rows);
    is_finite_ = is_finite_ && all_finite(rows, stored_.arrays[chunks_[written_].array].type);
  }
  file_ = writer.finish();
}

void ShardWriter::write(const Peers::Progress& progress) {
  RowMover mover(device_);
  write_chunks([&](size_t i) {
    progress();
    return fetch(mover, chunks_[i]);
  });
}

void ShardWriter::write_behind(const Peers::Progress& progress) {
  RowMover mover(device_);
  std::vector<std::string> copies;
  copies.reserve(chunks_.size());
  for (const RankLayout::Chunk& chunk : chunks_) {
    const std::span<const char> rows = fetch(mover, chunk);
    copies.emplace_back(rows.data(), rows.size());
    progress();
  }
  thread_ = std::async(std::launch::async, [this, copies = std::move(copies)]() mutable {
    const std::vector<std::string> own = std::move(copies);
    write_chunks([&](size_t i) { return std::span(own[i]); });
  });
}

bool ShardWriter::is_writing() const {
  return thread_.valid() && thread_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

// A disk that hangs makes no progress, and so meets the same deadlines as it would without a
// thread.
void ShardWriter::wait(const Peers::Progress& progress) {
  if (!thread_.valid()) return;
  for (size_t seen = written_;
       thread_.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready;) {
    if (const size_t now = written_; std::exchange(seen, now) < now) progress();
  }
  thread_.get();
}

}  // namespace tbe
