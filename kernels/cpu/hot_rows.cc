#include "kernels/cpu/hot_rows.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/random.h"

namespace tbe::cpu {
namespace {

constexpr int64_t kChunkIds = 8192;
constexpr int64_t kFewestIds = 4 * kChunkIds;

std::optional<uint32_t> hot_row_of(std::span<const Block> blocks) {
  const int64_t first = blocks.front().first_id;
  const int64_t ids = blocks.back().first_id + blocks.back().ids - first;
  if (ids < kFewestIds) return std::nullopt;
  std::array<uint32_t, 64> sample{};
  for (size_t i = 0; i < sample.size(); ++i) {
    const auto id = first + static_cast<int64_t>(random_bits(0, i) % ids);
    const Block& block = *--std::ranges::upper_bound(blocks, id, {}, &Block::first_id);
    sample[i] = block.rows[id - block.first_id];
  }
  const auto uses_of = [&](uint32_t row) { return std::ranges::count(sample, row); };
  const uint32_t hottest = std::ranges::max(sample, {}, uses_of);
  return 4 * uses_of(hottest) >= std::ssize(sample) ? std::optional(hottest) : std::nullopt;
}

int64_t ids_of(const PieceRange& range) {
  return range.block->offsets[range.end] - range.block->offsets[range.begin];
}

int64_t room_for_sum(const PieceRange& range) { return RowLayout::round_up(range.shard->dim, 16); }

}  // namespace

HotRows::Chunks HotRows::look_at(const Shard& shard, std::span<const Block> blocks, bool weighted) {
  const std::optional<uint32_t> row = hot_row_of(blocks);
  if (!row) return {};
  const size_t first = chunks_.size();
  for (const Block& block : blocks) {
    const int64_t count = (block.ids + kChunkIds - 1) / kChunkIds;
    const int64_t first_gradient = weighted ? block.first_id - blocks.front().first_id
                                            : block.first_piece - blocks.front().first_piece;
    for (int64_t c = 0; c < count; ++c) {
      chunks_.push_back({{&shard, &block, block.pieces * c / count, block.pieces * (c + 1) / count},
                         *row,
                         first_gradient});
    }
  }
  return {first, chunks_.size() - first};
}

void HotRows::sum_chunks(ThreadPool& pool, const SimdKernels& kernels, bool weighted,
                         const float* gradient, const float* exchange) {
  if (chunks_.empty()) return;
  int64_t ids = 0;
  int64_t floats = 0;
  for (const HotChunk& chunk : chunks_) {
    ids += ids_of(chunk);
    floats += room_for_sum(chunk);
  }
  Use* uses = uses_.reserve(ids);
  float* sums = sums_.reserve(floats);
  for (HotChunk& chunk : chunks_) {
    chunk.other_uses = {uses, uses + ids_of(chunk)};
    uses += ids_of(chunk);
    chunk.sum = std::exchange(sums, sums + room_for_sum(chunk));
  }
  pool.run(std::ssize(chunks_), [&](int64_t index, int /*thread*/) {
    HotChunk& chunk = chunks_[index];
    kernels.sum_hot_row(chunk, weighted,
                        (chunk.block->direct ? gradient : exchange) + chunk.block->vectors);
  });
  for (const HotChunk* first = nullptr; const HotChunk& chunk : chunks_) {
    if (first == nullptr || first->shard != chunk.shard) {
      first = &chunk;
    } else {
      std::transform(chunk.sum, chunk.sum + chunk.shard->dim, first->sum, first->sum, std::plus());
    }
  }
}

}  // namespace tbe::cpu
