// Chains the rows that read one and the same id. A stable sort by a hash of feature and id makes
// them neighbours. Two ids with one hash only cut each other's chains short.

#include "base/random.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

// One group of threads adds up a chain's gradients, so a hot id gets many chains.
constexpr int64_t kLongestChain = 32;

// It is empty for an entry that can share nothing, such as one of a feature without links.
__device__ LoneId lone_id_at(const RouteArgs& args, int64_t entry) {
  const bool is_bag = entry < args.bag_count;
  const int64_t feature =
      first_not(1, args.lanes.feature_count,
                [&](int64_t f) {
                  const int64_t first_bag = args.bags.features[f].first_bag;
                  return is_bag ? first_bag <= entry
                                : args.offsets[first_bag] <= entry - args.bag_count;
                }) -
      1;
  const FeatureIds in(args, feature);
  const int64_t row = entry - in.first_entry;
  const bool is_row = in.links != nullptr && row >= 0 && row < in.rows;
  if (!is_row || !in.has_lone_id(row)) return {-1, static_cast<int32_t>(in.first_entry), true};
  return {in.indices[in.begin(row)], static_cast<int32_t>(in.first_entry), false};
}

TBE_KERNEL hash_entries(RouteArgs args, LoneId* ids, Pairs entries) {
  const Group thread;
  for (int64_t entry = thread.first; entry < args.entries; entry += thread.stride) {
    const LoneId own = ids[entry] = lone_id_at(args, entry);
    entries.keys[entry] =
        static_cast<uint32_t>(random_bits(int64_t{own.first_entry} << 32, own.id));
    entries.values[entry] = entry;
  }
}

TBE_KERNEL link_entries(RouteArgs args, const LoneId* ids, const uint32_t* sorted) {
  const Group thread;
  for (int64_t place = thread.first; place < args.entries; place += thread.stride) {
    const LoneId own = ids[sorted[place]];
    // Whether the entries at `border` and just before it, one of which has this id, both have it.
    const auto joins = [&](int64_t border, int64_t other) {
      if (own.empty || border % kLongestChain == 0 || border == args.entries) return false;
      const LoneId theirs = ids[sorted[other]];
      return !theirs.empty && theirs.first_entry == own.first_entry && theirs.id == own.id;
    };
    const auto row = [&](int64_t at) { return static_cast<int32_t>(sorted[at] - own.first_entry); };
    int64_t first = place;
    while (joins(first, first - 1)) --first;
    args.bags.links[sorted[place]] = {row(first), joins(place + 1, place + 1) ? row(place + 1) : 0};
  }
}

}  // namespace

void Router::link(const Queue& queue, const RouteArgs& args) {
  const int64_t count = args.entries;
  uint32_t* words = sorting_.reserve(4 * count);
  LoneId* ids = lone_ids_.reserve(count);
  Pairs entries{words, words + count};
  Pairs spare{words + 2 * count, words + 3 * count};
  scratch_.reserve(sort_pairs(queue, {}, entries, spare, count, 32));
  launch(queue, {count}, hash_entries, args, ids, entries);
  sort_pairs(queue, {scratch_.data(), scratch_.size()}, entries, spare, count, 32);
  launch(queue, {count}, link_entries, args, ids, entries.values);
}

}  // namespace tbe::cuda
