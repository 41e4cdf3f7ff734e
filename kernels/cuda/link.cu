// Chains the bags that hold one and the same id. A stable sort by a hash of feature and id makes
// them neighbours. Two ids with one hash only cut each other's chains short.

#include "base/random.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

// One group of threads adds up a chain's gradients, so a hot id gets many chains.
constexpr int64_t kLongestChain = 32;

struct LoneId {
  int64_t feature;
  int64_t id;

  /// `bag` counts as in the matrix of links, whose rows may have room to spare.
  __device__ LoneId(const RouteArgs& args, int64_t bag) : feature(bag / args.bags.most) {
    const Feature& table = args.lanes.features[feature];
    const FeatureBatch& part = args.bags.features[feature];
    const int64_t sample = bag - feature * args.bags.most;
    id = table.map.shards > 1 && sample < part.bags
             ? args.lone_id(part.first_bag + sample, table.rows)
             : -1;
  }
};

TBE_KERNEL hash_bags(RouteArgs args, Pairs bags, int64_t count) {
  const Group thread;
  for (int64_t bag = thread.first; bag < count; bag += thread.stride) {
    const LoneId own(args, bag);
    bags.keys[bag] = static_cast<uint32_t>(random_bits(own.feature << 48, own.id));
    bags.values[bag] = bag;
  }
}

TBE_KERNEL link_bags(RouteArgs args, const uint32_t* sorted, int64_t count) {
  const Group thread;
  for (int64_t place = thread.first; place < count; place += thread.stride) {
    const LoneId own(args, sorted[place]);
    // Whether the bags at `border` and just before it, one of which has this id, both have it.
    const auto joins = [&](int64_t border, int64_t other) {
      if (own.id < 0 || border % kLongestChain == 0 || border == count) return false;
      const LoneId theirs(args, sorted[other]);
      return theirs.feature == own.feature && theirs.id == own.id;
    };
    const auto sample = [&](int64_t at) {
      return static_cast<int32_t>(sorted[at] - own.feature * args.bags.most);
    };
    int64_t first = place;
    while (joins(first, first - 1)) --first;
    args.bags.links[sorted[place]] = {sample(first),
                                      joins(place + 1, place + 1) ? sample(place + 1) : 0};
  }
}

}  // namespace

void Router::link(const Queue& queue, const RouteArgs& args) {
  const int64_t count = args.lanes.feature_count * args.bags.most;
  uint32_t* words = sorting_.reserve(4 * count);
  Pairs bags{words, words + count};
  Pairs spare{words + 2 * count, words + 3 * count};
  scratch_.reserve(sort_pairs(queue, {}, bags, spare, count, 32));
  launch(queue, {count}, hash_bags, args, bags, count);
  sort_pairs(queue, {scratch_.data(), scratch_.size()}, bags, spare, count, 32);
  launch(queue, {count}, link_bags, args, bags.values, count);
}

}  // namespace tbe::cuda
