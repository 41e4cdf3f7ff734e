// What the kernels work on: plain data whose pointers all lead into device memory.
//
// A *lane* carries one feature's ids from this rank to one shard of its table. The part of a bag
// that falls into a lane is a *piece*. A table of one shard has one lane per feature, in which
// every bag is a piece, empty or not; the lanes of a table of several shards hold only non-empty
// pieces. A lane is sent as 32-bit words: `pieces + 1` offsets, then the shard's own row numbers,
// then their per-sample weights if the batch has any. Its owner sees it as a *block*, and answers
// with one pooled vector per piece. Without pooling, the owner takes every id for a piece.
#pragma once

#include <cstdint>

#include "base/portable.h"
#include "kernels/shard.h"
#include "kernels/skip_flag.h"
#include "optim/clock.h"
#include "tbe/config.h"

namespace tbe {

struct Feature {
  /// The rows of the whole table.
  int64_t rows = 0;
  int32_t table = 0;
  RowMap map{};
  /// The lane to shard s is number `first_lane + s`.
  int32_t first_lane = 0;
  int32_t dim = 0;
  /// Without pooling, each id has a row of its own in the output.
  bool pooled = true;
  bool mean = false;
  /// Its whole table is on this rank, so it is pooled straight into the caller's output.
  bool direct = false;
};

/// One feature's part of one batch.
struct FeatureBatch {
  /// Its bags are those from `first_bag` on in the batch's offsets.
  int64_t first_bag = 0;
  int64_t bags = 0;
  /// Its rows in the output, and in the output's gradient: one for each bag or, without pooling,
  /// for each id. The other two numbers count floats.
  int64_t rows = 0;
  int64_t first_value = 0;
  int64_t stride = 0;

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
/// Stands for a piece's number where a bag has none in that lane.
constexpr int32_t kNoPiece = -1;

TBE_INLINE int64_t lane_words(Count::Lane lane, bool weighted) {
  return lane.pieces + 1 + lane.ids * (weighted ? 2 : 1);
}

/// The pieces that one rank sent for one feature. Blocks are ordered by shard, rank and feature.
struct Block {
  /// `pieces + 1` offsets into `rows`.
  const uint32_t* offsets = nullptr;
  const uint32_t* rows = nullptr;
  /// The weights lie beside the rows. Without any, this is null.
  const float* weights = nullptr;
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

struct MessageLane {
  int32_t feature = 0;
  int32_t shard = 0;
  int32_t slot = 0;
};

/// The features and lanes of a job.
struct Lanes {
  const Feature* features = nullptr;
  int32_t feature_count = 0;
  int32_t lane_count = 0;
  /// The lanes in the order of their slots.
  const MessageLane* message_lanes = nullptr;
  const int32_t* lane_of_slot = nullptr;
  int32_t slot_count = 0;
  /// The sum and the largest of the features' dims.
  int32_t total_dim = 0;
  int32_t most_dim = 0;
};

/// Bags of a split table that hold one and the same id may share a piece. They form a chain, in the
/// order of their samples, and the piece's gradient is their sum in that order.
struct Link {
  /// The sample that starts the chain, which is the bag's own if it shares nothing.
  int32_t first;
  /// The sample that follows, or 0.
  int32_t next;
};

/// What a rank keeps of its own batch in order to put bags together again.
struct Bags {
  const FeatureBatch* features = nullptr;
  /// The most bags that a feature has. It is the length of a row in the next three matrices.
  int64_t most = 0;
  /// [lane, sample]: the piece's number in its lane. Kept for tables of several shards.
  int32_t* pieces = nullptr;
  /// If not null, [feature, sample]. Kept for tables of several shards.
  Link* links = nullptr;
  /// [feature, sample]: 1 / length, or 0 for an empty bag. Kept for means that are not direct.
  float* scales = nullptr;
  /// If not null, beside each row number of the message: its place in the batch's `indices`.
  uint32_t* places = nullptr;
  /// If not null, the place of each feature's first id, and then the number of ids.
  int64_t* feature_starts = nullptr;
  /// With weights: 0, or 1 + the last feature with one that is not finite.
  int32_t* weights_flag = nullptr;

  /// Returns a link for each of the feature's bags, or null if they share no pieces.
  TBE_INLINE Link* links_of(int64_t index, const Feature& feature) const {
    return links != nullptr && feature.pooled && feature.map.shards > 1 ? links + index * most
                                                                        : nullptr;
  }
};

struct RouteArgs {
  Lanes lanes;
  const int64_t* indices = nullptr;
  int64_t id_count = 0;
  const int64_t* offsets = nullptr;
  int64_t bag_count = 0;
  /// If there are weights, `bags.places` and `bags.weights_flag` are needed too.
  const float* weights = nullptr;
  BadIds bad_ids = BadIds::kError;
  /// The results. The lanes lie in `message` back to back, in the order of their slots.
  Bags bags;
  Count* counts = nullptr;
  uint32_t* message = nullptr;
  /// Each table's tally gets its bad ids added.
  TableTally* tallies = nullptr;

  /// It is called for each feature, and for one past the last.
  TBE_INLINE void note_start(int32_t feature) const {
    bags.feature_starts[feature] =
        offsets[feature < lanes.feature_count ? bags.features[feature].first_bag : bag_count];
  }

  /// The id of a bag that has just one, and that one in range. Otherwise -1, whatever the offsets.
  TBE_INLINE int64_t lone_id(int64_t bag, int64_t rows) const {
    const int64_t begin = offsets[bag];
    if (begin < 0 || begin >= id_count || offsets[bag + 1] != begin + 1) return -1;
    return indices[begin] >= 0 && indices[begin] < rows ? indices[begin] : -1;
  }
};

/// All blocks that a rank owns in one batch.
struct LookupBatch {
  const Shard* shards = nullptr;
  int32_t shard_count = 0;
  /// The rows of all shards together, and the dim of the widest shard.
  int64_t rows = 0;
  int32_t most_dim = 0;
  /// True if every shard is float32 and uncached.
  bool plain = true;
  /// The dim of every table, on any rank, is a multiple of four.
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

  /// What counts against the limit of 2^31 for one update.
  int64_t items() const { return ids > pieces ? ids : pieces; }
};

/// Where the vectors of this rank's own bags lie in the exchange buffer.
struct Assembly {
  Lanes lanes;
  Bags bags;
  /// For each lane, the offset of its first piece's vector.
  const int64_t* lane_vectors = nullptr;
};

/// A lane has `width` floats for each of its ids, in the order of the lane and in that of the
/// batch.
struct LaneOrder {
  /// Where each id stood in the batch.
  const uint32_t* places = nullptr;
  int64_t ids = 0;
  /// Where the floats of the lane's first id start, and where those of the batch's first id would.
  int64_t in_lane = 0;
  int64_t in_batch = 0;
  int32_t width = 0;
};

/// Moves the lanes' floats into the order of the batch, or back.
struct Reorder {
  const LaneOrder* lanes = nullptr;
  int32_t lane_count = 0;
  int64_t most_ids = 0;
  int32_t most_width = 0;
  bool to_batch = true;
  const float* from = nullptr;
  float* to = nullptr;

  struct Move {
    const float* from;
    float* to;
  };
  TBE_INLINE Move move(const LaneOrder& lane, int64_t id) const {
    const int64_t in_lane = lane.in_lane + id * lane.width;
    const int64_t in_batch = lane.in_batch + int64_t{lane.places[id]} * lane.width;
    return to_batch ? Move{from + in_lane, to + in_batch} : Move{from + in_batch, to + in_lane};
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
           (empty_bags != nullptr && empty_bags[features[feature].first_bag + row] != 0);
  }
};

/// Parameters that all get a gradient at every step. Each per-element state is `count` floats.
struct DenseUpdate {
  Optimizers optimizer;
  float* weights = nullptr;
  const float* gradient = nullptr;
  float* state = nullptr;
  int64_t count = 0;
};

}  // namespace tbe
