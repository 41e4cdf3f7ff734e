// What the kernels work on: plain data whose pointers all lead into device memory.
//
// A *lane* carries one feature's ids from this rank to one shard of its table. The part of a bag
// that falls into a lane is a *piece*. Without pooling, each id counts as a bag. A lane is sent as
// 32-bit words: `pieces + 1` offsets, then the shard's own row numbers, then their per-sample
// weights if the batch has any. Without pooling it counts no pieces, since each id is one. Its
// owner sees the lane as a *block*, and answers with one pooled vector per piece.
//
// For a key table, the low halves of the keys' hashes stand in place of the row numbers, and the
// high halves end the lane.
#pragma once

#include <cstdint>

#include "base/portable.h"
#include "kernels/key_map.h"
#include "kernels/shard.h"
#include "kernels/skip_flag.h"
#include "optim/clock.h"
#include "tbe/config.h"

namespace tbe {

/// A feature as this rank routes it. Its table is split by rows or by columns, never by both.
struct Feature {
  /// The rows of the whole table.
  int64_t rows = 0;
  int64_t padding_id = 0;
  bool pads = false;
  /// Without pooling, each id has a row of its own in the output.
  bool pooled = true;
  bool mean = false;
  /// Its lanes hold only the pieces that have ids. Otherwise every bag is a piece of every lane.
  bool sparse = false;
  /// Rows of its output that read the same single id may share a piece.
  bool deduplicates = false;
  /// Its whole table is on this rank, so it is pooled straight into the caller's output.
  bool direct = false;
  int32_t table = 0;
  int32_t dim = 0;
  RowMap map{};
  /// Its table's `KeyMap::bits`, or -1 if its ids are row numbers.
  int32_t key_bits = -1;
  /// The lanes to all slices of columns hold the same ids.
  int32_t slices = 1;
  /// The lane to shard s is number `first_lane + s`.
  int32_t first_lane = 0;

  TBE_INLINE bool has_keys() const { return key_bits >= 0; }
  /// It takes a row of the table, or the hash of a key, which is its own number in its shard.
  TBE_INLINE RowAddress locate(uint64_t row) const {
    if (!has_keys()) return map.locate(row);
    return {KeyMap{key_bits, map.shards}.shard_of(row), static_cast<int64_t>(row)};
  }
  TBE_INLINE ColumnMap column_map() const { return {dim, slices}; }
  TBE_INLINE int32_t lane_count() const { return map.shards * slices; }
};

/// One feature's part of one batch.
struct FeatureBatch {
  /// Its bags are those from `first_bag` on in the batch's offsets.
  int64_t first_bag = 0;
  int64_t bags = 0;
  /// Its rows in the output, and in the output's gradient: one for each bag or, without pooling,
  /// for each id. The next two numbers count floats.
  int64_t rows = 0;
  int64_t first_value = 0;
  int64_t stride = 0;
  /// The entry of its first row. See Bags.
  int64_t first_entry = 0;

  TBE_INLINE int64_t row_start(int64_t row) const { return first_value + row * stride; }
};

/// A slot of the counts that ranks exchange. Each rank's slots are a verdict, then its lanes.
union Count {
  struct Lane {
    int64_t pieces;
    int64_t ids;
  } lane;
  struct Verdict {
    /// Not zero if the offsets do not rise from 0 to the number of ids.
    int32_t bad_offsets;
    int32_t weighted;
    int64_t bad_ids;
  } verdict;
};

/// Stands in a list of lanes by slot where the slot is a verdict.
constexpr int32_t kVerdictSlot = -1;

TBE_INLINE int64_t lane_words(Count::Lane lane, bool weighted, bool has_keys) {
  return lane.pieces + 1 + lane.ids * (1 + (weighted ? 1 : 0) + (has_keys ? 1 : 0));
}

/// Each lane starts on 16 bytes, since NCCL would otherwise copy it byte by byte.
constexpr int64_t kLaneAlignment = 4;

TBE_INLINE int64_t lane_room(Count::Lane lane, bool weighted, bool has_keys) {
  return (lane_words(lane, weighted, has_keys) + kLaneAlignment - 1) / kLaneAlignment *
         kLaneAlignment;
}

/// The pieces that one rank sent for one feature. Blocks are ordered by shard, rank and feature.
struct Block {
  /// `pieces + 1` offsets into `rows`.
  const uint32_t* offsets = nullptr;
  const uint32_t* rows = nullptr;
  /// The weights lie beside the rows. Without any, this is null.
  const float* weights = nullptr;
  /// For a key table, the low halves of the hashes. `rows` then lies apart from the lane, and is
  /// filled by the key kernels.
  const uint32_t* hashes = nullptr;
  int64_t pieces = 0;
  int64_t ids = 0;
  /// The pieces and ids of all earlier blocks.
  int64_t first_piece = 0;
  int64_t first_id = 0;
  /// Piece p's vector, pooled or gradient, starts at `vectors + p * stride` in the caller's array
  /// if the block is direct, and otherwise in the exchange buffer.
  int64_t vectors = 0;
  /// Where the gradients of its weights go: to the places of its rows in [outbox, inbox].
  int64_t first_result = 0;
  int32_t stride = 0;
  int32_t shard = 0;
  bool direct = false;
  /// The owner divides by the length. For all other blocks that is left to the bag's own rank.
  bool mean = false;

  TBE_INLINE float scale(int64_t piece) const {
    const uint32_t length = mean ? offsets[piece + 1] - offsets[piece] : 1;
    return length > 1 ? 1 / static_cast<float>(length) : 1;
  }
  TBE_INLINE float weight(int64_t id) const { return weights == nullptr ? 1 : weights[id]; }
};

struct Lane {
  int32_t feature = 0;
  int32_t slot = 0;
  /// The rank that it goes to. The lanes to this rank's replicas come last, as if to one more rank.
  int32_t destination = 0;
  /// The table's columns that its shard holds.
  int32_t first_column = 0;
  int32_t width = 0;
};

/// The features and lanes of a job. The slots follow the order of destinations and then of
/// features.
struct Lanes {
  const Feature* features = nullptr;
  int32_t feature_count = 0;
  const Lane* lanes = nullptr;
  int32_t lane_count = 0;
  const int32_t* lane_of_slot = nullptr;
  int32_t slot_count = 0;
  int32_t destination_count = 0;
  /// The sum and the largest of the features' dims.
  int32_t total_dim = 0;
  int32_t most_dim = 0;
  /// Every lane is a copy of its feature's ids: no table is split by rows, and no id is left out.
  bool copies = true;
};

/// Rows of a feature's output that read one and the same single id may share a piece. They form a
/// chain, in their order, and the piece's gradient is their sum in that order.
struct Link {
  /// The row that starts the chain, which is this one if it shares nothing.
  int32_t first;
  /// The row that follows, or 0.
  int32_t next;
};

struct Piece {
  /// The shard of rows that it goes to, and its number in the lane to that shard.
  int32_t shard;
  int32_t number;
};

/// A run of `Bags::pieces`, in the order of the pieces' first ids.
struct PieceList {
  uint32_t first;
  uint32_t count;
};

/// What a rank keeps of its own batch in order to put bags together again. Each row of the output
/// has an *entry*. The batch's bags have the first entries, and its ids those that follow.
struct Bags {
  const FeatureBatch* features = nullptr;
  /// By entry, for sparse features. There are links only if ids are deduplicated.
  PieceList* lists = nullptr;
  Link* links = nullptr;
  /// It has room for each id of the batch.
  Piece* pieces = nullptr;
  /// By bag: 1 / length, or 0 for an empty bag. Kept for means that are not direct.
  float* scales = nullptr;
  /// With weights, beside each row number of the message: its place in the batch's `indices`.
  uint32_t* places = nullptr;
  /// If not null, the place of each feature's first id, and then the number of ids.
  int64_t* feature_starts = nullptr;
  /// With weights: 0, or 1 + the last feature with one that is not finite.
  int32_t* weights_flag = nullptr;

  /// By row of a feature's output, or null if none of those share pieces.
  TBE_INLINE Link* links_of(const Feature& feature, int64_t first_entry) const {
    return feature.sparse && feature.deduplicates && links != nullptr ? links + first_entry
                                                                      : nullptr;
  }
};

/// Where the vectors of this rank's own bags lie in the exchange buffer.
struct Assembly {
  Lanes lanes;
  Bags bags;
  /// The most rows that a feature has in the output.
  int64_t most_rows = 0;
  /// For each lane, the offset of its first piece's vector. A feature that is not sparse has one
  /// vector for each bag and slice, and those of all shards of rows are summed in the first lane's.
  const int64_t* lane_vectors = nullptr;
};

constexpr uint32_t bit_of(OptimizerType type) { return 1U << static_cast<int>(type); }

struct SummedRows;

/// Blocks that a rank owns in one batch.
struct LookupBatch {
  const Shard* shards = nullptr;
  int32_t shard_count = 0;
  /// The rows of all shards together, and the dims of the narrowest and the widest.
  int64_t rows = 0;
  int32_t least_dim = INT32_MAX;
  int32_t most_dim = 0;
  /// A bit for the OptimizerType of each shard that has rows.
  uint32_t optimizer_types = 0;
  /// True if every shard is float32 and uncached.
  bool plain = true;
  /// The dim of every table, and of every shard here, is a multiple of four.
  bool whole_quads = false;
  const Block* blocks = nullptr;
  int32_t block_count = 0;
  /// The first two count all blocks together, and the other two the largest block.
  int64_t pieces = 0;
  int64_t ids = 0;
  int64_t most_pieces = 0;
  int64_t most_ids = 0;
  /// Some block has weights.
  bool weighted = false;
  /// It joins several micro-batches, whose blocks follow each other within a shard.
  bool accumulated = false;
  /// If not null, it says by shard where the rows' gradients are to wait for a later update.
  const SummedRows* summed = nullptr;

  /// What counts against the limit of 2^31 for one update.
  int64_t items() const { return ids > pieces ? ids : pieces; }
};

/// Puts the gradients of some lanes' per-sample weights into the order of the batch.
struct LaneOrder {
  /// Where the lane's row numbers start in the message, and so its places and its gradients.
  int64_t first_word = 0;
  int64_t ids = 0;
  int32_t slice = 0;
};

/// It adds those of the lanes to one slice of columns, so no two go to the same place.
struct Reorder {
  const LaneOrder* lanes = nullptr;
  int32_t lane_count = 0;
  int64_t most_ids = 0;
  int32_t slice = 0;
  const uint32_t* places = nullptr;
  const float* from = nullptr;
  float* to = nullptr;

  TBE_INLINE int64_t ids_of(const LaneOrder& lane) const {
    return lane.slice == slice ? lane.ids : 0;
  }
  TBE_INLINE void add(const LaneOrder& lane, int64_t id) const {
    to[places[lane.first_word + id]] += from[lane.first_word + id];
  }
};

/// `count` floats at two places of the exchange buffer.
struct Segment {
  int64_t partial = 0;
  int64_t whole = 0;
  int64_t count = 0;
};

/// Each segment's whole is the sum of `terms` partial arrays, which lie `stride` floats apart.
struct Segments {
  const Segment* segments = nullptr;
  int32_t count = 0;
  int64_t longest = 0;
  int32_t terms = 0;
  int64_t stride = 0;
  float* buffer = nullptr;
  /// If true, the whole is copied to the first partial array instead, as its gradient.
  bool backward = false;

  TBE_INLINE void move(const Segment& segment, int64_t begin, int64_t end) const {
    float* partial = buffer + segment.partial;
    float* whole = buffer + segment.whole;
    for (int64_t i = begin; i < end; ++i)
      (backward ? partial : whole)[i] = (backward ? whole : partial)[i];
    for (int32_t term = 1; term < terms && !backward; ++term) {
      for (int64_t i = begin; i < end; ++i) whole[i] += partial[term * stride + i];
    }
  }
};

/// A rank's gradient of its own output, as it comes in.
struct GradientCheckArgs {
  Lanes lanes;
  /// Each table has its own.
  const OptimizerConfig* configs = nullptr;
  const FeatureBatch* features = nullptr;
  /// The most rows that a feature has, and the floats of all features.
  int64_t most_rows = 0;
  int64_t size = 0;
  const float* gradient = nullptr;
  /// The batch's, which `flag` rises to as well. May be null.
  const int32_t* weights_flag = nullptr;
  /// Gets the gradient scaled and clipped. May be null if no table asks for either.
  float* conditioned = nullptr;
  /// Rises to 1 + the last feature with a scaled value that is not finite, or that is no longer
  /// once it is clipped and multiplied by `stretch`. May be null.
  int32_t* flag = nullptr;
  /// Takes the largest value of a narrower exchange to the largest float.
  float stretch = 1;
  /// If not null, each table has a factor on top of its own scale. At 0 its gradient becomes zeros,
  /// whatever it held.
  const double* factors = nullptr;
  /// Null, or by bag: not 0 for an empty bag, whose gradient becomes zeros likewise.
  const uint8_t* empty_bags = nullptr;
  bool clips = true;

  TBE_INLINE Conditioning conditioning(int32_t table) const {
    return Conditioning(configs[table], factors == nullptr ? 1 : factors[table], clips);
  }
  TBE_INLINE bool drops(int32_t table, int64_t feature, int64_t row) const {
    return (factors != nullptr && factors[table] == 0) ||
           (empty_bags != nullptr && lanes.features[feature].pooled &&
            empty_bags[features[feature].first_bag + row] != 0);
  }
};

/// Parameters that all get a gradient at every step. Each per-element state is `count` floats.
struct DenseUpdate {
  OptimizerType type = OptimizerType::kSgd;
  Optimizers optimizer;
  float* weights = nullptr;
  const float* gradient = nullptr;
  float* state = nullptr;
  int64_t count = 0;
};

}  // namespace tbe
