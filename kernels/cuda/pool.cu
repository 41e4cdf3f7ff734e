// Forward on the owner: one launch for all tables.
//
// A group takes a *span* of neighbouring pieces. Its members look up an id each, and then all add
// up those rows together, so several rows are on their way however short the pieces are.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/stored_quads.h"

namespace tbe::cuda {
namespace {

// The ids that a span is to have, if its pieces are short.
constexpr int kSpanIds = 16;

struct Term {
  const char* row = nullptr;
  float factor = 0;
};

template <bool kPlain>
__device__ Term term_of(const Block& block, const Shard& shard, uint32_t at) {
  const uint32_t index = __ldg(block.rows + at);
  const Row row = kPlain ? shard.home(index) : shard.find(index);
  Term term{row.weights, block.weight(at)};
  if (shard.stamped()) {
    // Only the difference needs a double: a lookup's rounding is not stored, so it cannot add up.
    const DecayClock& clock = shard.clock->decay;
    const auto owed = static_cast<float>(clock.owed(clock.now, __ldg(row.stamp)));
    term.factor *= fmaxf(expf(owed), static_cast<float>(clock.lower_bound));
  }
  return term;
}

// The sum of the piece at hand, which goes out when its last id has been added.
class SpanOutput {
 public:
  __device__ SpanOutput(const Block& block, const Group& group, int64_t first, int pieces,
                        float* vectors)
      : block_(block),
        group_(group),
        vector_(vectors + first * block.stride),
        ends_(group.member < pieces ? __ldg(block.offsets + first + group.member + 1) : 0),
        begin_(__ldg(block.offsets + first)),
        end_(group.from(0, ends_)),
        pieces_(pieces) {}

  __device__ uint32_t first_id() const { return begin_; }
  __device__ uint32_t last_end() const { return group_.from(pieces_ - 1, ends_); }
  __device__ void add(const Quad& row, float factor) { sum_.add(row, factor); }

  __device__ void close_pieces_at(uint32_t at, Columns columns) {
    while (end_ == at && piece_ < pieces_) {
      if (block_.mean && end_ - begin_ > 1)
        sum_ = sum_.times(1 / static_cast<float>(end_ - begin_));
      columns.store(sum_, vector_);
      sum_ = {};
      vector_ += block_.stride;
      begin_ = end_;
      end_ = group_.from(++piece_, ends_);
    }
  }

 private:
  const Block& block_;
  const Group& group_;
  float* vector_;
  /// Member m knows where piece m ends.
  uint32_t ends_;
  uint32_t begin_;
  uint32_t end_;
  int piece_ = 0;
  int pieces_;
  Quad sum_;
};

template <Precision kPrecision, bool kPlain>
__device__ void pool_span(const Block& block, const Shard& shard, const Group& group,
                          Columns columns, SpanOutput output) {
  const uint32_t end = output.last_end();
  uint32_t at = output.first_id();
  output.close_pieces_at(at, columns);
  while (at < end) {
    const Term own =
        at + group.member < end ? term_of<kPlain>(block, shard, at + group.member) : Term();
    const int count = min(static_cast<int>(end - at), group.size);
    for (int first = 0; first < count; first += kInFlight) {
      StoredQuad quads[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const char* row = group.from(first + i, own.row);
        if (first + i < count) quads[i] = StoredQuad::load(kPrecision, row, columns);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= count) break;
        output.add(quads[i].widen(kPrecision, columns), group.from(first + i, own.factor));
        output.close_pieces_at(++at, columns);
      }
    }
  }
}

template <Precision kPrecision, bool kPlain, bool kWhole>
__device__ void pool_block(const Block& block, const Shard& shard, const Group& group,
                           float* vectors) {
  const int span = min(group.size, group_size(kSpanIds * block.pieces, block.ids));
  for (int64_t first = int64_t{group.first} * span; first < block.pieces;
       first += int64_t{group.stride} * span) {
    const int pieces = block.pieces - first < span ? static_cast<int>(block.pieces - first) : span;
    for (Columns columns(group, shard.dim, kWhole); columns.any_in_row(); columns.advance())
      pool_span<kPrecision, kPlain>(block, shard, group, columns,
                                    {block, group, first, pieces, vectors});
  }
}

template <bool kPlain, bool kWhole>
__device__ void pool_in_precision(const Block& block, const Shard& shard, const Group& group,
                                  float* vectors) {
  using enum Precision;
  const Precision precision = kPlain ? kFp32 : shard.precision;
  if (precision == kFp32) pool_block<kFp32, kPlain, kWhole>(block, shard, group, vectors);
  if (precision == kFp16) pool_block<kFp16, false, kWhole>(block, shard, group, vectors);
  if (precision == kBf16) pool_block<kBf16, false, kWhole>(block, shard, group, vectors);
  if (precision == kInt8) pool_block<kInt8, false, kWhole>(block, shard, group, vectors);
}

template <bool kPlain, bool kWhole>
TBE_KERNEL pool_pieces(LookupBatch work, float* output, float* exchange) {
  for (int b = blockIdx.y; b < work.block_count; b += gridDim.y) {
    const Block& block = shared_copy(work.blocks[b]);
    const Shard& shard = shared_copy(work.shards[block.shard]);
    float* vectors = (block.direct ? output : exchange) + block.vectors;
    // Shuffles are cheaper where the group's size is a constant.
    if (const int size = group_size_for_row(shard.dim); kWhole && size == kWarp) {
      pool_in_precision<kPlain, kWhole>(block, shard, Group(kWarp), vectors);
    } else {
      pool_in_precision<kPlain, kWhole>(block, shard, Group(size), vectors);
    }
  }
}

}  // namespace

void pool(const Queue& queue, const LookupBatch& work, float* output, float* exchange) {
  if (work.pieces == 0) return;
  const int size = group_size_for_row(work.most_dim);
  const int64_t spans = std::min(
      work.most_pieces, std::max(work.most_pieces, work.most_ids) / std::min(size, kSpanIds) + 1);
  launch(queue, {spans * size, work.block_count},
         !in_whole_quads(work, output) ? pool_pieces<false, false>
         : work.plain                  ? pool_pieces<true, true>
                                       : pool_pieces<false, true>,
         work, output, exchange);
}

}  // namespace tbe::cuda
