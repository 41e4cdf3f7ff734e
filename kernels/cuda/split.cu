// Splits a batch into lanes, at a cost for each id that does not depend on the number of shards.
// The ids lie in the order of the features, so a stable sort by destination puts them in the order
// of the message. Two scans then number the pieces and place the lanes.

#include <bit>

#include "kernels/cuda/findings.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

constexpr int32_t kNoShard = -1;

struct Splitting {
  Findings* findings;
  /// By place in the batch.
  RoutedId* routed;
  /// The destinations and the places, which the sort turns into *items*.
  Pairs items;
  /// By item, and one more: the pieces that earlier items open.
  uint64_t* pieces_before;
  /// By slot: the words of the earlier lanes, and the lane's first item.
  uint64_t* words_before;
  uint64_t* first_items;

  __device__ const RoutedId& item(int64_t index) const { return routed[items.values[index]]; }
};

// All members call this together. Returns how many of this member's ids were bad.
__device__ uint32_t address_bag(const RouteArgs& args, const Splitting& out, const FeatureIds& in,
                                int32_t feature, const Group& group, int64_t bag) {
  const bool is_sent = in.first_of(bag) == bag;
  uint32_t bad = 0;
  uint32_t length = 0;
  for (int64_t place = in.begin(bag) + group.member, end = in.begin(bag + 1);
       place - group.member < end; place += group.size) {
    bool stays = false;
    if (place < end) {
      const FeatureIds::Reading id = in.read(place);
      stays = !id.dropped;
      bad += id.bad ? 1 : 0;
      const auto [shard, row] = in.feature.locate(stays ? id.row : 0);
      const Lane lane = stays && is_sent
                            ? args.lanes.lanes[in.feature.first_lane + shard]
                            : Lane{0, args.lanes.slot_count, args.lanes.destination_count};
      out.routed[place] = {static_cast<uint32_t>(row), static_cast<uint32_t>(bag), shard,
                           lane.slot};
      out.items.keys[place] = lane.destination;
      out.items.values[place] = place;
      if (in.feature.sparse) args.bags.pieces[place].shard = kNoShard;
      if (args.weights != nullptr) check_weight(args, feature, place);
    }
    length += __popc(group.vote(stays));
  }
  if (in.feature.mean && !in.feature.direct && group.member == 0)
    args.bags.scales[in.first_entry + bag] = mean_scale(length);
  return bad;
}

TBE_KERNEL address_ids(RouteArgs args, Splitting out) {
  check_ends(args, out.findings);
  for (int f = blockIdx.y; f < args.lanes.feature_count; f += gridDim.y) {
    const FeatureIds in(args, f);
    const auto is_sound = [&](int64_t bag) {
      return in.first_id <= in.offsets[bag] && in.offsets[bag] <= in.offsets[bag + 1] &&
             in.offsets[bag + 1] <= in.first_id + in.ids;
    };
    const Group thread;
    for (int64_t bag = thread.first; bag < in.bags; bag += thread.stride) {
      if (!is_sound(bag)) report_bad_offsets(out.findings);
    }
    const Group group(group_size(in.ids, in.rows));
    uint32_t bad = 0;
    for (int64_t bag = group.first; bag < in.rows; bag += group.stride) {
      if (!in.feature.pooled || is_sound(bag)) bad += address_bag(args, out, in, f, group, bag);
    }
    report_bad_ids(args, out.findings, in.feature.table, bad);
  }
}

TBE_KERNEL mark_pieces(RouteArgs args, Splitting out) {
  if (out.findings->bad_offsets != 0) return;
  const Group thread;
  for (int64_t i = thread.first; i < args.id_count; i += thread.stride) {
    const bool goes_on =
        i > 0 && out.item(i - 1).slot == out.item(i).slot && out.item(i - 1).bag == out.item(i).bag;
    out.pieces_before[i] = goes_on ? 0 : 1;
  }
}

TBE_KERNEL count_lanes(RouteArgs args, Splitting out) {
  if (out.findings->bad_offsets != 0) return;
  const Group thread;
  for (int slot = thread.first; slot < args.lanes.slot_count; slot += thread.stride) {
    out.words_before[slot] = 0;
    const int32_t lane = args.lanes.lane_of_slot[slot];
    if (lane == kVerdictSlot) continue;
    const int32_t f = args.lanes.lanes[lane].feature;
    const Feature& feature = args.lanes.features[f];
    const int32_t sorted = feature.slices > 1 ? args.lanes.lanes[feature.first_lane].slot : slot;
    const int64_t begin =
        first_not(0, args.id_count, [&](int64_t i) { return out.item(i).slot < sorted; });
    const int64_t end =
        first_not(begin, args.id_count, [&](int64_t i) { return out.item(i).slot == sorted; });
    const auto opened = static_cast<int64_t>(out.pieces_before[end] - out.pieces_before[begin]);
    const Count::Lane count{!feature.pooled  ? 0
                            : feature.sparse ? opened
                                             : args.bags.features[f].bags,
                            end - begin};
    args.counts[slot].lane = count;
    out.words_before[slot] = lane_room(count, args.weights != nullptr, feature.has_keys());
    out.first_items[slot] = begin;
  }
}

TBE_KERNEL write_ids(RouteArgs args, Splitting out) {
  if (out.findings->bad_offsets != 0) return;
  const Group thread;
  for (int64_t i = thread.first; i < args.id_count; i += thread.stride) {
    const uint32_t place = out.items.values[i];
    const RoutedId id = out.routed[place];
    if (id.slot == args.lanes.slot_count) continue;
    const Lane* lane = args.lanes.lanes + args.lanes.lane_of_slot[id.slot];
    const Feature& feature = args.lanes.features[lane->feature];
    const Count::Lane count = args.counts[id.slot].lane;
    const uint64_t first = out.first_items[id.slot];
    const auto index = static_cast<uint32_t>(i - first);
    const auto piece = static_cast<int32_t>(out.pieces_before[i] - out.pieces_before[first]);
    const bool opens = feature.sparse && out.pieces_before[i + 1] != out.pieces_before[i];
    if (opens) args.bags.pieces[place] = {id.shard, piece};
    for (int slice = 0; slice < feature.slices; ++slice) {
      uint32_t* offsets = args.message + out.words_before[lane[slice].slot];
      if (opens && feature.pooled) offsets[piece] = index;
      uint32_t* word = offsets + count.pieces + 1 + index;
      *word = id.row;
      if (feature.has_keys())
        word[args.weights == nullptr ? count.ids : 2 * count.ids] =
            static_cast<uint32_t>(hash_of_key(args.indices[place]) >> 32);
      if (args.weights == nullptr) continue;
      args.bags.places[word - args.message] = place;
      word[count.ids] = bits_of(args.weights[place]);
    }
  }
}

// Writes each lane's last offset, and all others if every bag is a piece.
TBE_KERNEL write_offsets(RouteArgs args, Splitting out) {
  if (out.findings->bad_offsets != 0) return;
  const Group thread;
  for (int f = blockIdx.y; f < args.lanes.feature_count; f += gridDim.y) {
    const FeatureIds in(args, f);
    const int64_t each = in.feature.pooled && !in.feature.sparse ? in.bags + 1 : 1;
    for (int64_t cell = thread.first; cell < each * in.feature.lane_count();
         cell += thread.stride) {
      const int32_t slot = args.lanes.lanes[in.feature.first_lane + cell / each].slot;
      const Count::Lane count = args.counts[slot].lane;
      const int64_t bag = count.pieces - cell % each;
      const uint32_t* places = out.items.values + out.first_items[slot];
      args.message[out.words_before[slot] + bag] =
          bag == count.pieces ? count.ids
          : count.ids == in.ids
              ? in.offsets[bag] - in.first_id
              : first_not(0, count.ids, [&](int64_t i) { return places[i] < in.offsets[bag]; });
    }
  }
}

// Moves each bag's pieces from the places of their first ids to the start of the bag.
TBE_KERNEL list_pieces(RouteArgs args, Splitting out) {
  if (out.findings->bad_offsets != 0) return;
  for (int f = blockIdx.y; f < args.lanes.feature_count; f += gridDim.y) {
    const FeatureIds in(args, f);
    const Group group(group_size(in.ids, in.rows));
    for (int64_t bag = group.first; in.feature.sparse && bag < in.rows; bag += group.stride) {
      const int64_t first = in.first_of(bag);
      PieceList list{static_cast<uint32_t>(in.begin(first)), first == bag ? 0U : 1U};
      for (int64_t place = list.first + group.member, end = in.begin(bag + 1);
           first == bag && place - group.member < end; place += group.size) {
        const Piece piece = place < end ? args.bags.pieces[place] : Piece{kNoShard, 0};
        group.wait();
        const unsigned present = group.vote(piece.shard != kNoShard);
        if (piece.shard != kNoShard)
          args.bags.pieces[list.first + list.count + __popc(present & ((1U << group.member) - 1))] =
              piece;
        list.count += __popc(present);
      }
      if (group.member == 0) args.bags.lists[in.first_entry + bag] = list;
    }
  }
}

}  // namespace

void Router::split(const Queue& queue, const RouteArgs& args) {
  const Lanes& lanes = args.lanes;
  const int64_t ids = args.id_count;
  const int bits = static_cast<int>(std::bit_width<uint32_t>(lanes.destination_count));
  uint32_t* words = sorting_.reserve(4 * ids);
  uint64_t* sums = sums_.reserve(ids + 1 + 2 * int64_t{lanes.slot_count});
  Splitting out{findings_.data(),     routed_.reserve(ids),
                {words, words + ids}, sums,
                sums + ids + 1,       sums + ids + 1 + lanes.slot_count};
  Pairs spare{words + 2 * ids, words + 3 * ids};
  scratch_.reserve(std::max({sort_pairs(queue, {}, out.items, spare, ids, bits),
                             exclusive_sum(queue, {}, sums, ids + 1),
                             exclusive_sum(queue, {}, sums, lanes.slot_count)}));
  const Scratch scratch{scratch_.data(), scratch_.size()};
  const Grid by_feature{
      std::max(args.most_bags * group_size(ids, args.bag_count), ids / lanes.feature_count),
      lanes.feature_count};

  launch(queue, by_feature, address_ids, args, out);
  if (ids > 0) sort_pairs(queue, scratch, out.items, spare, ids, bits);
  launch(queue, {ids}, mark_pieces, args, out);
  exclusive_sum(queue, scratch, out.pieces_before, ids + 1);
  launch(queue, {lanes.slot_count}, count_lanes, args, out);
  exclusive_sum(queue, scratch, out.words_before, lanes.slot_count);
  launch(queue, {ids}, write_ids, args, out);
  launch(queue, {args.most_bags, lanes.feature_count}, write_offsets, args, out);
  launch(queue, by_feature, list_pieces, args, out);
}

}  // namespace tbe::cuda
