#include "kernels/cpu/route.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/random.h"

namespace tbe::cpu {
namespace {

// One feature's part of the batch.
struct FeatureIds {
  const Feature& feature;
  const int64_t* indices;
  const int64_t* offsets;
  const float* weights;
  int64_t samples;
  bool skip;
  LaneCursor* lanes;
  Link* links;

  int64_t first_of(int64_t sample) const { return links == nullptr ? sample : links[sample].first; }

  bool is_bad(int64_t id) const {
    return static_cast<uint64_t>(id) >= static_cast<uint64_t>(feature.rows);
  }

  // Calls `take(lane, row, place)` for each id of a bag that stays, and returns how many were bad.
  template <class Take>
  int64_t split_bag(int64_t sample, const Take& take) const {
    int64_t bad = 0;
    for (int64_t i = offsets[sample], end = offsets[sample + 1]; i < end; ++i) {
      uint64_t id = indices[i];
      if (is_bad(indices[i])) [[unlikely]] {
        ++bad;
        if (skip) continue;
        id = 0;
      }
      const auto [shard, row] = feature.map.locate(id);
      take(lanes[shard], static_cast<uint32_t>(row), i);
    }
    return bad;
  }
};

// Both checks gather sign bits, which every instruction set can do on vectors.
bool offsets_rise(const int64_t* offsets, int64_t samples, int64_t id_count) {
  uint64_t signs = offsets[0];
  for (int64_t b = 0; b < samples; ++b) {
    const uint64_t end = offsets[b + 1];
    signs |= end | (end - offsets[b]);
  }
  return signs >> 63 == 0 && offsets[samples] <= id_count;
}

bool all_in_range(const int64_t* ids, int64_t count, int64_t rows) {
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t id = ids[i];
    signs |= id | (rows - 1 - id);
  }
  return signs >> 63 == 0;
}

// An id that takes another's slot only ends that one's chain early.
void link_bags(const RouteArgs& args, int64_t first_bag, const FeatureIds& in) {
  std::array<int32_t, 1 << 14> latest;  // NOLINT(*-member-init)
  const size_t slots = std::min(latest.size(), std::bit_ceil<size_t>(8 * in.samples));
  std::fill_n(latest.begin(), slots, 0);
  for (int32_t b = 0; b < in.samples; ++b) {
    in.links[b] = {b, 0};
    const int64_t id = args.lone_id(first_bag + b, in.feature.rows);
    if (id < 0) continue;
    const int32_t other = std::exchange(latest[random_bits(0, id) & (slots - 1)], b);
    if (other == b || args.lone_id(first_bag + other, in.feature.rows) != id) continue;
    in.links[b].first = in.links[other].first;
    in.links[other].next = b;
  }
}

Count::Verdict count(const FeatureIds& in, int64_t id_count) {
  std::fill_n(in.lanes, in.feature.map.shards, LaneCursor());
  if (!offsets_rise(in.offsets, in.samples, id_count))
    return {.bad_offsets = 1, .weighted = 0, .bad_ids = 0};
  const int64_t ids = in.offsets[in.samples] - in.offsets[0];
  int64_t bad = 0;
  if (in.feature.map.shards == 1 &&
      all_in_range(in.indices + in.offsets[0], ids, in.feature.rows)) {
    in.lanes[0].ids = ids;
  } else {
    for (int64_t b = 0; b < in.samples; ++b) {
      if (in.first_of(b) != b) continue;
      bad += in.split_bag(b, [b](LaneCursor& lane, uint32_t /*row*/, int64_t /*place*/) {
        lane.pieces += lane.sample != b ? 1 : 0;
        lane.sample = b;
        ++lane.ids;
      });
    }
  }
  if (in.feature.map.shards == 1) in.lanes[0].pieces = in.samples;
  return {.bad_offsets = 0, .weighted = 0, .bad_ids = bad};
}

float reciprocal(int64_t length) { return length > 0 ? 1 / static_cast<float>(length) : 0; }

// A table of one shard and no bad id: the lane is the input, narrowed.
void fill_unchanged(const FeatureIds& in, float* scales) {
  const int64_t first = in.offsets[0];
  const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
  std::transform(in.indices + first, in.indices + in.offsets[in.samples], in.lanes->rows, narrow);
  std::transform(in.offsets, in.offsets + in.samples + 1, in.lanes->offsets,
                 [&](int64_t offset) { return narrow(offset - first); });
  const int64_t ids = in.offsets[in.samples] - first;
  if (in.weights != nullptr) std::copy_n(in.weights + first, ids, in.lanes->weights);
  if (in.lanes->places != nullptr)
    std::iota(in.lanes->places, in.lanes->places + ids, narrow(first));
  if (scales == nullptr) return;
  for (int64_t b = 0; b < in.samples; ++b)
    scales[b] = reciprocal(in.offsets[b + 1] - in.offsets[b]);
}

static_assert(kNoPiece == -1);

void fill(const FeatureIds& in, int32_t* pieces, int64_t most, float* scales) {
  const int32_t shards = in.feature.map.shards;
  for (int32_t s = 0; s < shards; ++s) in.lanes[s].offsets[0] = 0;
  for (int64_t b = 0; b < in.samples; ++b) {
    if (const int64_t first = in.first_of(b); first != b) {
      for (int32_t s = 0; s < shards; ++s) pieces[s * most + b] = pieces[s * most + first];
      if (scales != nullptr) scales[b] = 1;
      continue;
    }
    const int64_t bad = in.split_bag(b, [&](LaneCursor& lane, uint32_t row, int64_t place) {
      if (lane.places != nullptr) {
        lane.places[lane.ids] = static_cast<uint32_t>(place);
        if (in.weights != nullptr) lane.weights[lane.ids] = in.weights[place];
      }
      lane.rows[lane.ids++] = row;
    });
    if (scales != nullptr) {
      scales[b] = reciprocal(in.offsets[b + 1] - in.offsets[b] - (in.skip ? bad : 0));
    }
    for (int32_t s = 0; s < shards; ++s) {
      LaneCursor& lane = in.lanes[s];
      // This avoids a branch, which could not be predicted.
      const int64_t is_piece = lane.ids > lane.offsets[lane.pieces] - int64_t{shards == 1} ? 1 : 0;
      if (shards > 1) pieces[s * most + b] = static_cast<int32_t>(lane.pieces | (is_piece - 1));
      lane.pieces += is_piece;
      lane.offsets[lane.pieces] = static_cast<uint32_t>(lane.ids);
    }
  }
}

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
      uint32_t* rows = next + counted.pieces + 1;
      cursors[lane] = {.offsets = next,
                       .rows = rows,
                       .weights = reinterpret_cast<float*>(rows + counted.ids),
                       .places = args.bags.places == nullptr
                                     ? nullptr
                                     : args.bags.places + (rows - args.message)};
      next += lane_words(counted, args.weights != nullptr);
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
  const int64_t most = args.bags.most;
  cursors_.resize(args.lanes.lane_count);
  verdicts_.resize(features);
  const auto ids_of = [&](int64_t f) {
    const Feature& feature = args.lanes.features[f];
    return FeatureIds{feature,
                      args.indices,
                      args.offsets + args.bags.features[f].first_bag,
                      args.weights,
                      args.bags.features[f].bags,
                      args.bad_ids == BadIds::kSkip,
                      &cursors_[feature.first_lane],
                      args.bags.links_of(f, feature)};
  };
  // Enough features to a task that a small batch stays on the calling thread.
  const int64_t grain = 1 + 8192 * features / (1 + args.id_count + args.bag_count);

  pool.run_ranges(features, grain, [&](int64_t begin, int64_t end) {
    for (int64_t f = begin; f < end; ++f) {
      const FeatureIds in = ids_of(f);
      if (in.links != nullptr) link_bags(args, in.offsets - args.offsets, in);
      verdicts_[f] = count(in, args.id_count);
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
      const FeatureIds in = ids_of(f);
      const Feature& feature = in.feature;
      float* scales = feature.mean && !feature.direct ? args.bags.scales + f * most : nullptr;
      if (feature.map.shards > 1) {
        fill(in, args.bags.pieces + feature.first_lane * most, most, scales);
      } else if (verdicts_[f].bad_ids > 0) {
        fill(in, nullptr, most, scales);
      } else {
        fill_unchanged(in, scales);
      }
    }
  });
}

}  // namespace tbe::cpu
