// On a bag's own rank: from its pieces to its output, and from its gradient to its pieces.
#if defined(TBE_CPU_ASSEMBLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_ASSEMBLE_INL_H
#undef TBE_CPU_ASSEMBLE_INL_H
#else
#define TBE_CPU_ASSEMBLE_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/vector-inl.h"
#include "kernels/views.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

/// The rows of one feature's output, in the columns of one slice, and their pieces.
struct SliceOfRows {
  FeatureBatch part;
  const int64_t* lane_vectors;
  const PieceList* lists;
  const Piece* pieces;
  const Link* links;
  const float* scales;
  int64_t width;

  SliceOfRows(const Assembly& assembly, int64_t f, int32_t slice)
      : part(assembly.bags.features[f]), pieces(assembly.bags.pieces) {
    const Feature& feature = assembly.lanes.features[f];
    const Bags& bags = assembly.bags;
    const Lane& lane = assembly.lanes.lanes[feature.first_lane + slice];
    part.first_value += lane.first_column;
    lane_vectors = assembly.lane_vectors + feature.first_lane + slice;
    lists = feature.sparse ? bags.lists + part.first_entry : nullptr;
    links = bags.links_of(feature, part.first_entry);
    scales = feature.mean ? bags.scales + part.first_entry : nullptr;
    width = lane.width;
  }

  HWY_INLINE Vector scale(int64_t row) const { return splat(scales == nullptr ? 1 : scales[row]); }
  HWY_INLINE int64_t piece_count(int64_t row) const {
    return lists == nullptr ? 1 : lists[row].count;
  }
  /// The offset of a piece's vector in the exchange buffer.
  HWY_INLINE int64_t vector_of(int64_t row, int64_t index) const {
    if (lists == nullptr) return *lane_vectors + row * width;
    const Piece piece = pieces[lists[row].first + index];
    return lane_vectors[piece.shard] + piece.number * width;
  }
};

/// Calls `move(rows, row)` for the rows from `begin` to `end` of the features that are not direct.
template <class Move>
HWY_INLINE void for_rows(const Assembly& assembly, int64_t begin, int64_t end, const Move& move) {
  for (int64_t f = 0; f < assembly.lanes.feature_count; ++f) {
    const Feature& feature = assembly.lanes.features[f];
    for (int32_t slice = 0; slice < feature.slices && !feature.direct; ++slice) {
      const SliceOfRows rows(assembly, f, slice);
      for (int64_t row = begin; row < std::min(end, rows.part.rows); ++row) move(rows, row);
    }
  }
}

inline void combine(const Assembly& assembly, int64_t begin, int64_t end, const float* exchange,
                    float* output) {
  for_rows(assembly, begin, end, [=](const SliceOfRows& rows, int64_t row) HWY_ATTR {
    float* sum = output + rows.part.row_start(row);
    const Vector scale = rows.scale(row);
    const int64_t count = rows.piece_count(row);
    if (count == 0) std::fill_n(sum, rows.width, 0.0F);
    for (int64_t i = 0; i < count; ++i) {
      const float* piece = exchange + rows.vector_of(row, i);
      for_vectors(rows.width, [=](int64_t c, auto access) HWY_ATTR {
        const Vector so_far = i == 0 ? splat(0) : access.load(sum + c);
        access.store(hn::MulAdd(scale, access.load(piece + c), so_far), sum + c);
      });
    }
  });
}

inline void spread(const Assembly& assembly, int64_t begin, int64_t end, const float* gradient,
                   float* exchange) {
  for_rows(assembly, begin, end, [=](const SliceOfRows& rows, int64_t row) HWY_ATTR {
    const Link* links = rows.links;
    if (links != nullptr && links[row].first != row) return;
    const float* own = gradient + rows.part.row_start(row);
    const Vector scale = rows.scale(row);
    for (int64_t i = 0, count = rows.piece_count(row); i < count; ++i) {
      float* piece = exchange + rows.vector_of(row, i);
      for_vectors(rows.width, [=](int64_t c, auto access) HWY_ATTR {
        access.store(scale * access.load(own + c), piece + c);
      });
      for (int64_t next = links == nullptr ? 0 : links[row].next; next != 0;
           next = links[next].next) {
        const float* more = gradient + rows.part.row_start(next);
        for_vectors(rows.width, [=](int64_t c, auto access) HWY_ATTR {
          access.store(access.load(piece + c) + access.load(more + c), piece + c);
        });
      }
    }
  });
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
