// A batch as the routers of both devices read it.
#pragma once

#include <cstdint>

#include "kernels/views.h"

namespace tbe {

struct RouteArgs {
  Lanes lanes;
  const int64_t* indices = nullptr;
  int64_t id_count = 0;
  const int64_t* offsets = nullptr;
  int64_t bag_count = 0;
  /// The most bags that a feature has, and how many entries `bags` has room for.
  int64_t most_bags = 0;
  int64_t entries = 0;
  /// If there are weights, `bags.places` and `bags.weights_flag` are needed too.
  const float* weights = nullptr;
  BadIds bad_ids = BadIds::kError;
  /// The results. The lanes follow each other in `message`, in the order of their slots.
  Bags bags;
  Count* counts = nullptr;
  uint32_t* message = nullptr;
  int64_t message_room = 0;
  /// Each table's tally gets its bad ids added.
  TableTally* tallies = nullptr;

  /// It is called for each feature, and for one past the last.
  TBE_INLINE void note_start(int32_t feature) const {
    bags.feature_starts[feature] =
        offsets[feature < lanes.feature_count ? bags.features[feature].first_bag : bag_count];
  }
};

/// One feature's ids, by the rows of its output. Its fields are in bounds whatever the offsets are.
struct FeatureIds {
  Feature feature;
  const int64_t* indices;
  const int64_t* offsets;
  int64_t bags;
  int64_t first_id;
  int64_t ids;
  int64_t rows;
  int64_t first_entry;
  /// By row, or null if no rows share pieces.
  Link* links;
  bool skips;
  /// Its first and last offsets lie within the batch, and in order.
  bool in_bounds;

  TBE_INLINE FeatureIds(const RouteArgs& args, int64_t index)
      : feature(args.lanes.features[index]),
        indices(args.indices),
        offsets(args.offsets + args.bags.features[index].first_bag),
        bags(args.bags.features[index].bags),
        skips(args.bad_ids == BadIds::kSkip),
        in_bounds(0 <= offsets[0] && offsets[0] <= offsets[bags] &&
                  offsets[bags] <= args.id_count) {
    first_id = in_bounds ? offsets[0] : 0;
    ids = in_bounds ? offsets[bags] - first_id : 0;
    rows = feature.pooled ? bags : ids;
    first_entry = feature.pooled ? offsets - args.offsets : args.bag_count + first_id;
    links = args.bags.links_of(feature, first_entry);
  }

  /// The place of the row's first id. Its ids end where those of the next row begin.
  TBE_INLINE int64_t begin(int64_t row) const {
    return feature.pooled ? offsets[row] : first_id + row;
  }

  /// The row whose pieces this one uses.
  TBE_INLINE int64_t first_of(int64_t row) const {
    return links == nullptr ? row : links[row].first;
  }

  struct Reading {
    /// The table's row or the key's hash, unless the id is dropped.
    uint64_t row;
    bool bad;
    bool dropped;
  };
  TBE_INLINE Reading read(int64_t place) const {
    const int64_t id = indices[place];
    const bool pads = feature.pads && id == feature.padding_id;
    if (feature.has_keys()) return {hash_of_key(id), false, pads};
    if (pads || static_cast<uint64_t>(id) < static_cast<uint64_t>(feature.rows))
      return {static_cast<uint64_t>(id), false, pads};
    return {0, true, skips || (feature.pads && feature.padding_id == 0)};
  }

  /// Whether a row has just one id, and that one is to be looked up as it is.
  TBE_INLINE bool has_lone_id(int64_t row) const {
    const int64_t place = begin(row);
    if (place < first_id || place >= first_id + ids || begin(row + 1) != place + 1) return false;
    const Reading reading = read(place);
    return !reading.bad && !reading.dropped;
  }
};

TBE_INLINE float mean_scale(int64_t length) {
  return length > 0 ? 1 / static_cast<float>(length) : 0;
}

}  // namespace tbe
