#include "kernels/cpu/route.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "base/random.h"

namespace tbe::cpu {
namespace {

// Calls `take(shard, row, place)` for each id of a bag that stays, and returns how many were bad.
template <class Take>
int64_t split_bag(const FeatureIds& in, int64_t bag, const Take& take) {
  int64_t bad = 0;
  for (int64_t place = in.begin(bag), end = in.begin(bag + 1); place < end; ++place) {
    const FeatureIds::Reading id = in.read(place);
    bad += id.bad ? 1 : 0;
    if (id.dropped) continue;
    const auto [shard, row] = in.feature.locate(id.row);
    take(shard, row, place);
  }
  return bad;
}

// Both checks gather sign bits, which every instruction set can do on vectors.
bool offsets_rise(const FeatureIds& in) {
  uint64_t signs = 0;
  for (int64_t b = 0; b < in.bags; ++b) {
    const uint64_t end = in.offsets[b + 1];
    signs |= end | (end - in.offsets[b]);
  }
  return signs >> 63 == 0;
}

bool all_in_range(const int64_t* ids, int64_t count, int64_t rows) {
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t id = ids[i];
    signs |= id | (rows - 1 - id);
  }
  return signs >> 63 == 0;
}

size_t hash_slots(int64_t rows) { return std::bit_ceil<size_t>(4 * rows); }

void link_rows(const FeatureIds in, int32_t* latest) {
  const size_t mask = hash_slots(in.rows) - 1;
  std::fill_n(latest, mask + 1, -1);
  for (int32_t row = 0; row < in.rows; ++row) {
    in.links[row] = {row, 0};
    if (!in.has_lone_id(row)) continue;
    const int64_t id = in.indices[in.begin(row)];
    size_t slot = random_bits(0, id) & mask;
    while (latest[slot] >= 0 && in.indices[in.begin(latest[slot])] != id) slot = (slot + 1) & mask;
    const int32_t other = std::exchange(latest[slot], row);
    if (other < 0) continue;
    in.links[row].first = in.links[other].first;
    in.links[other].next = row;
  }
}

// The lane of such a feature is its input, narrowed, unless an id is bad.
bool is_copied(const Feature& feature) {
  return feature.map.shards == 1 && !feature.sparse && !feature.pads;
}

// Returns the number of bad ids.
int64_t count(const FeatureIds in, LaneCursor* lanes) {
  const Feature& feature = in.feature;
  std::fill_n(lanes, feature.map.shards, LaneCursor());
  int64_t bad = 0;
  if (is_copied(feature) &&
      (feature.has_keys() || all_in_range(in.indices + in.first_id, in.ids, feature.rows))) {
    lanes[0].ids = in.ids;
  } else {
    for (int64_t bag = 0; bag < in.rows; ++bag) {
      if (in.first_of(bag) != bag) continue;
      bad += split_bag(in, bag, [=](int32_t shard, uint64_t /*row*/, int64_t /*place*/) {
        LaneCursor& lane = lanes[shard];
        lane.pieces += std::exchange(lane.bag, bag) != bag ? 1 : 0;
        ++lane.ids;
      });
    }
  }
  for (LaneCursor& lane : std::span(lanes, feature.map.shards))
    lane.pieces = !feature.pooled ? 0 : feature.sparse ? lane.pieces : in.bags;
  std::fill_n(lanes + 1, feature.slices - 1, lanes[0]);
  return bad;
}

void write_hashes(std::span<const int64_t> keys, uint32_t* low_halves, uint32_t* high_halves) {
  for (const int64_t key : keys) {
    const uint64_t hash = hash_of_key(key);
    *low_halves++ = static_cast<uint32_t>(hash);
    *high_halves++ = static_cast<uint32_t>(hash >> 32);
  }
}

// Writes one feature's lanes, and what `Bags` keeps of it.
class Filler {
 public:
  Filler(const RouteArgs& args, int64_t feature, LaneCursor* lanes)
      : in_(args, feature),
        lanes_(lanes),
        weights_(args.weights),
        bags_(args.bags),
        scales_(in_.feature.mean && !in_.feature.direct ? args.bags.scales + in_.first_entry
                                                        : nullptr) {}

  void fill(bool has_bad_ids) const {
    if (in_.feature.sparse) {
      in_.feature.pooled ? fill_sparse<true>() : fill_sparse<false>();
    } else {
      is_copied(in_.feature) && !has_bad_ids ? copy() : fill_dense();
    }
    for (LaneCursor& lane : std::span(lanes_, in_.feature.map.shards))
      lane.offsets[lane.pieces] = static_cast<uint32_t>(lane.ids);
    const LaneCursor& first = lanes_[0];
    for (const LaneCursor& lane : std::span(lanes_ + 1, in_.feature.slices - 1)) {
      std::copy_n(first.offsets, lane_words({first.pieces, first.ids}, weights_ != nullptr, false),
                  lane.offsets);
      if (weights_ != nullptr) std::copy_n(first.places, first.ids, lane.places);
    }
  }

 private:
  void append(LaneCursor& lane, uint64_t row, int64_t place) const {
    if (weights_ != nullptr) {
      lane.places[lane.ids] = static_cast<uint32_t>(place);
      lane.weights[lane.ids] = weights_[place];
    }
    if (lane.high_halves != nullptr) lane.high_halves[lane.ids] = static_cast<uint32_t>(row >> 32);
    lane.rows[lane.ids++] = static_cast<uint32_t>(row);
  }

  void copy() const {
    LaneCursor& lane = lanes_[0];
    const int64_t first = in_.first_id;
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    lane.pieces = in_.feature.pooled ? in_.bags : 0;
    lane.ids = in_.ids;
    if (in_.feature.has_keys()) {
      write_hashes({in_.indices + first, static_cast<size_t>(in_.ids)}, lane.rows,
                   lane.high_halves);
    } else {
      std::transform(in_.indices + first, in_.indices + first + in_.ids, lane.rows, narrow);
    }
    std::transform(in_.offsets, in_.offsets + lane.pieces, lane.offsets,
                   [&](int64_t offset) { return narrow(offset - first); });
    if (weights_ != nullptr) {
      std::copy_n(weights_ + first, in_.ids, lane.weights);
      std::iota(lane.places, lane.places + in_.ids, narrow(first));
    }
    for (int64_t b = 0; scales_ != nullptr && b < in_.bags; ++b)
      scales_[b] = mean_scale(in_.offsets[b + 1] - in_.offsets[b]);
  }

  void fill_dense() const {
    const FeatureIds in = in_;
    const std::span opened(lanes_, in.feature.pooled ? in.feature.map.shards : 0);
    for (int64_t bag = 0; bag < in.rows; ++bag) {
      for (LaneCursor& lane : opened) lane.offsets[lane.pieces++] = static_cast<uint32_t>(lane.ids);
      int64_t length = 0;
      split_bag(in, bag, [&](int32_t shard, uint64_t row, int64_t place) {
        append(lanes_[shard], row, place);
        ++length;
      });
      if (scales_ != nullptr) scales_[bag] = mean_scale(length);
    }
  }

  template <bool kPooled>
  void fill_sparse() const {
    const FeatureIds in = in_;
    PieceList* const lists = bags_.lists + in.first_entry;
    for (int64_t bag = 0; bag < in.rows; ++bag) {
      if (const int64_t first = in.first_of(bag); first != bag) {
        lists[bag] = lists[first];
        if (scales_ != nullptr) scales_[bag] = 1;
        continue;
      }
      PieceList list{static_cast<uint32_t>(in.begin(bag)), 0};
      int64_t length = 0;
      // Whether an id opens a piece is a toss-up. So each writes one, and only those that do count.
      split_bag(in, bag, [&](int32_t shard, uint64_t row, int64_t place) {
        LaneCursor& lane = lanes_[shard];
        const int opens = std::exchange(lane.bag, bag) != bag ? 1 : 0;
        bags_.pieces[list.first + list.count] = {
            shard, static_cast<int32_t>(kPooled ? lane.pieces : lane.ids)};
        list.count += opens;
        if constexpr (kPooled) {
          lane.offsets[lane.pieces] = static_cast<uint32_t>(lane.ids);
          lane.pieces += opens;
        }
        append(lane, row, place);
        ++length;
      });
      lists[bag] = list;
      if (scales_ != nullptr) scales_[bag] = mean_scale(length);
    }
  }

  FeatureIds in_;
  LaneCursor* lanes_;
  const float* weights_;
  Bags bags_;
  float* scales_;
};

// Publishes the counts, and points each cursor at the start of its lane in the message.
void lay_out(const RouteArgs& args, Count::Verdict verdict, LaneCursor* cursors) {
  uint32_t* next = args.message;
  for (int32_t slot = 0; slot < args.lanes.slot_count; ++slot) {
    const int32_t lane = args.lanes.lane_of_slot[slot];
    if (lane == kVerdictSlot) {
      args.counts[slot].verdict = verdict;
    } else if (verdict.bad_offsets == 0) {
      const Count::Lane counted{cursors[lane].pieces, cursors[lane].ids};
      args.counts[slot].lane = counted;
      const bool has_keys = args.lanes.features[args.lanes.lanes[lane].feature].has_keys();
      uint32_t* rows = next + counted.pieces + 1;
      uint32_t* end = next + lane_words(counted, args.weights != nullptr, has_keys);
      cursors[lane] = {.offsets = next,
                       .rows = rows,
                       .weights = reinterpret_cast<float*>(rows + counted.ids),
                       .places = args.bags.places == nullptr
                                     ? nullptr
                                     : args.bags.places + (rows - args.message),
                       .high_halves = has_keys ? end - counted.ids : nullptr};
      next += lane_room(counted, args.weights != nullptr, has_keys);
    }
  }
}

int32_t flag_weights(const RouteArgs& args) {
  for (int32_t end = args.lanes.feature_count; end > 0; --end) {
    const FeatureBatch& part = args.bags.features[end - 1];
    const int64_t* offsets = args.offsets + part.first_bag;
    if (!std::all_of(args.weights + offsets[0], args.weights + offsets[part.bags],
                     [](float weight) { return std::isfinite(weight); }))
      return end;
  }
  return 0;
}

}  // namespace

void Router::route(ThreadPool& pool, const RouteArgs& args) {
  const int64_t features = args.lanes.feature_count;
  cursors_.resize(args.lanes.lane_count);
  verdicts_.resize(features);
  size_t slots = 0;
  for (int64_t f = 0; args.bags.links != nullptr && f < features; ++f)
    slots = std::max(slots, hash_slots(FeatureIds(args, f).rows));
  int32_t* const latest = latest_.reserve(slots * pool.threads());
  // Enough features to a task that a small batch stays on the calling thread.
  const int64_t grain = 1 + 8192 * features / (1 + args.id_count + args.bag_count);

  pool.run((features + grain - 1) / grain, [&](int64_t task, int thread) {
    for (int64_t f = task * grain; f < std::min(features, (task + 1) * grain); ++f) {
      const FeatureIds in(args, f);
      verdicts_[f] = {
          .bad_offsets = in.in_bounds && offsets_rise(in) ? 0 : 1, .weighted = 0, .bad_ids = 0};
      if (verdicts_[f].bad_offsets != 0) continue;
      if (in.links != nullptr) link_rows(in, latest + thread * slots);
      verdicts_[f].bad_ids = count(in, &cursors_[in.feature.first_lane]);
    }
  });
  const bool spans_ids = args.offsets[0] == 0 && args.offsets[args.bag_count] == args.id_count;
  Count::Verdict verdict{
      .bad_offsets = spans_ids ? 0 : 1, .weighted = args.weights == nullptr ? 0 : 1, .bad_ids = 0};
  for (int64_t f = 0; f < features; ++f) {
    verdict.bad_offsets += verdicts_[f].bad_offsets;
    verdict.bad_ids += verdicts_[f].bad_ids;
    args.tallies[args.lanes.features[f].table].bad_ids += verdicts_[f].bad_ids;
  }
  lay_out(args, verdict, cursors_.data());
  if (verdict.bad_offsets != 0) return;
  if (args.weights != nullptr) *args.bags.weights_flag = flag_weights(args);
  for (int32_t f = 0; args.bags.feature_starts != nullptr && f <= features; ++f) args.note_start(f);

  pool.run_ranges(features, grain, [&](int64_t begin, int64_t end) {
    for (int64_t f = begin; f < end; ++f) {
      Filler(args, f, &cursors_[args.lanes.features[f].first_lane]).fill(verdicts_[f].bad_ids > 0);
    }
  });
}

}  // namespace tbe::cpu
