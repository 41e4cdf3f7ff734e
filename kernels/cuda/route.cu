// Checks a batch and splits it into lanes. A *cell* is one bag's share of one lane. The first pass
// counts each cell, a scan in the order of the message turns the counts into places, and the second
// pass fills those. Where no table is split and no id is dropped, the places are known beforehand,
// and one pass copies the batch.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

// Pieces in the upper half and ids in the lower, so that one scan adds up both.
__device__ uint32_t pieces_in(uint64_t cell) { return cell >> 32; }
__device__ uint32_t ids_in(uint64_t cell) { return static_cast<uint32_t>(cell); }

struct Tally {
  /// For the verdict, in the type that atomicAdd takes. They are zero between batches.
  unsigned long long* bad_offsets;
  unsigned long long* bad_ids;
  /// [lane of the message, sample], and one more.
  uint64_t* cells;
};

// One lane's view of the batch.
struct LaneInput {
  MessageLane lane;
  Feature feature;
  const int64_t* offsets;
  int64_t bags;
  Group group;

  __device__ LaneInput(const RouteArgs& args, int position)
      : lane(args.lanes.message_lanes[position]),
        feature(args.lanes.features[lane.feature]),
        offsets(args.offsets + args.bags.features[lane.feature].first_bag),
        bags(args.bags.features[lane.feature].bags),
        group(group_size(static_cast<uint64_t>(offsets[bags]) - offsets[0], bags)) {}

  __device__ int64_t first_of(const RouteArgs& args, int64_t sample) const {
    const Link* links = args.bags.links_of(lane.feature, feature);
    return links == nullptr ? sample : links[sample].first;
  }

  struct Found {
    uint32_t own = 0;
    uint32_t bad = 0;
  };

  // Counts the ids of a bag that go to this lane and, unless `rows` is null, writes them in
  // order. The lane has `lane_ids` in all.
  __device__ Found sift(const RouteArgs& args, int64_t sample, uint32_t* rows = nullptr,
                        uint32_t lane_ids = 0) const {
    Found found;
    for (int64_t first = offsets[sample], end = offsets[sample + 1]; first < end;
         first += group.size) {
      const bool present = first + group.member < end;
      const uint64_t given = present ? args.indices[first + group.member] : 0;
      const bool bad = given >= static_cast<uint64_t>(feature.rows);
      const auto [shard, row] = feature.map.locate(bad ? 0 : given);
      const bool own = present && !(bad && args.bad_ids == BadIds::kSkip) && shard == lane.shard;
      const unsigned owners = group.vote(own);
      if (own && rows != nullptr) {
        uint32_t* word = rows + found.own + __popc(owners & ((1U << group.member) - 1));
        *word = static_cast<uint32_t>(row);
        if (args.bags.places != nullptr)
          args.bags.places[word - args.message] = first + group.member;
        if (args.weights != nullptr)
          reinterpret_cast<float*>(word)[lane_ids] = args.weights[first + group.member];
      }
      found.own += __popc(owners);
      if (rows != nullptr) continue;
      found.bad += __popc(group.vote(bad));
      if (present && args.weights != nullptr &&
          !(fabsf(args.weights[first + group.member]) < INFINITY))
        atomicMax(args.bags.weights_flag, lane.feature + 1);
    }
    return found;
  }
};

__device__ void count_bad_ids(const RouteArgs& args, const Tally& tally, const Feature& feature,
                              uint32_t count) {
  if (count == 0) return;
  atomicAdd(tally.bad_ids, count);
  atomicAdd(&args.tallies[feature.table].bad_ids, count);
}

__device__ uint64_t count_cell(const RouteArgs& args, const Tally& tally, const LaneInput& in,
                               int64_t sample) {
  const int64_t begin = in.offsets[sample];
  const int64_t end = in.offsets[sample + 1];
  if (begin < 0 || end < begin || end > args.id_count) {
    atomicAdd(tally.bad_offsets, 1);
    return 0;
  }
  const LaneInput::Found found = in.sift(args, sample);
  if (in.lane.shard == 0 && in.group.member == 0) {
    count_bad_ids(args, tally, in.feature, found.bad);
    if (in.feature.mean && !in.feature.direct) {
      const int64_t length = end - begin - (args.bad_ids == BadIds::kSkip ? found.bad : 0);
      args.bags.scales[in.lane.feature * args.bags.most + sample] =
          length > 0 ? 1 / static_cast<float>(length) : 0;
    }
  }
  if (in.first_of(args, sample) != sample) return 0;
  const bool is_piece = in.feature.map.shards == 1 || found.own > 0;
  return (is_piece ? uint64_t{1} << 32 : 0) | found.own;
}

__device__ void check_ends(const RouteArgs& args, const Tally& tally) {
  if (args.offsets[0] != 0 || args.offsets[args.bag_count] != args.id_count)
    atomicAdd(tally.bad_offsets, 1);
}

TBE_KERNEL count_cells(RouteArgs args, Tally tally) {
  const int64_t samples = args.bags.most;
  if (blockIdx.y == 0 && Group().first == 0) {
    tally.cells[args.lanes.lane_count * samples] = 0;
    check_ends(args, tally);
  }
  for (int position = blockIdx.y; position < args.lanes.lane_count; position += gridDim.y) {
    const LaneInput in(args, position);
    for (int64_t sample = in.group.first; sample < samples; sample += in.group.stride) {
      const uint64_t cell = sample < in.bags ? count_cell(args, tally, in, sample) : 0;
      if (in.group.member == 0) tally.cells[position * samples + sample] = cell;
    }
  }
}

__device__ void fill_lane(const RouteArgs& args, const Tally& tally, int position) {
  const LaneInput in(args, position);
  const int64_t samples = args.bags.most;
  const uint64_t* cells = tally.cells + position * samples;
  const uint64_t earlier = cells[0];
  const uint64_t whole = cells[samples] - earlier;
  uint32_t* offsets = args.message + position + pieces_in(earlier) +
                      int64_t{ids_in(earlier)} * (args.weights == nullptr ? 1 : 2);
  uint32_t* rows = offsets + pieces_in(whole) + 1;
  if (Group().first == 0) {
    args.counts[in.lane.slot].lane = {pieces_in(whole), ids_in(whole)};
    offsets[0] = 0;
  }
  for (int64_t sample = in.group.first; sample < in.bags; sample += in.group.stride) {
    const uint64_t begin = cells[sample] - earlier;
    const uint64_t end = cells[sample + 1] - earlier;
    if (ids_in(end) > ids_in(begin)) in.sift(args, sample, rows + ids_in(begin), ids_in(whole));
    if (in.group.member > 0) continue;
    if (pieces_in(end) > pieces_in(begin)) offsets[pieces_in(end)] = ids_in(end);
    if (in.feature.map.shards > 1) {
      const uint64_t* cell = cells + in.first_of(args, sample);
      args.bags.pieces[(in.feature.first_lane + in.lane.shard) * samples + sample] =
          cell[1] != cell[0] ? static_cast<int32_t>(pieces_in(cell[0] - earlier)) : kNoPiece;
    }
  }
}

TBE_KERNEL fill_cells(RouteArgs args, Tally tally) {
  if (*tally.bad_offsets != 0) return;
  for (int position = blockIdx.y; position < args.lanes.lane_count; position += gridDim.y) {
    fill_lane(args, tally, position);
  }
}

// The ids of a lane that takes a whole feature. Bad offsets give some number up to `id_count + 1`.
__device__ uint64_t ids_of_whole(const RouteArgs& args, const FeatureBatch& part) {
  const uint64_t begin = args.offsets[part.first_bag];
  const uint64_t end = args.offsets[part.first_bag + part.bags];
  return begin <= end && end <= static_cast<uint64_t>(args.id_count) ? end - begin
                                                                     : args.id_count + 1;
}

__device__ void copy_lane(const RouteArgs& args, const Tally& tally, int position) {
  const Group warp(kWarp);
  const int id_words = args.weights == nullptr ? 1 : 2;
  // The words of the earlier lanes, but for the first offset of each.
  uint64_t earlier = 0;
  for (int other = warp.member; other < position; other += kWarp) {
    const FeatureBatch& part = args.bags.features[args.lanes.message_lanes[other].feature];
    earlier += part.bags + id_words * ids_of_whole(args, part);
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    earlier += warp.from(warp.member ^ distance, earlier);
  const MessageLane lane = args.lanes.message_lanes[position];
  const FeatureBatch& part = args.bags.features[lane.feature];
  const auto ids = static_cast<int64_t>(ids_of_whole(args, part));
  const Group thread;
  if (ids > args.id_count || static_cast<int64_t>(earlier) + part.bags + id_words * ids >
                                 args.bag_count + id_words * args.id_count) {
    if (thread.first == 0) atomicAdd(tally.bad_offsets, 1);
    return;
  }

  const Feature feature = args.lanes.features[lane.feature];
  const int64_t samples = part.bags;
  const int64_t* given = args.offsets + part.first_bag;
  const int64_t first_id = given[0];
  uint32_t* offsets = args.message + position + earlier;
  uint32_t* rows = offsets + samples + 1;
  if (thread.first == 0) {
    args.counts[lane.slot].lane = {samples, ids};
    offsets[0] = 0;
  }
  for (int64_t sample = thread.first; sample < samples; sample += thread.stride) {
    const int64_t begin = __ldg(given + sample);
    const int64_t end = __ldg(given + sample + 1);
    if (end < begin) atomicAdd(tally.bad_offsets, 1);
    offsets[sample + 1] = static_cast<uint32_t>(end) - static_cast<uint32_t>(first_id);
    if (feature.mean && !feature.direct) {
      args.bags.scales[lane.feature * args.bags.most + sample] =
          end > begin ? 1 / static_cast<float>(static_cast<uint64_t>(end) - begin) : 0;
    }
  }
  uint32_t bad = 0;
#pragma unroll 4
  for (int64_t i = thread.first; i < ids; i += thread.stride) {
    const uint64_t id = __ldg(args.indices + first_id + i);
    const bool fits = id < static_cast<uint64_t>(feature.rows);
    rows[i] = fits ? static_cast<uint32_t>(id) : 0;
    bad += fits ? 0 : 1;
  }
  count_bad_ids(args, tally, feature, bad);
  for (int64_t i = thread.first; args.bags.places != nullptr && i < ids; i += thread.stride) {
    args.bags.places[rows + i - args.message] = first_id + i;
    if (args.weights == nullptr) continue;
    const float weight = args.weights[first_id + i];
    rows[ids + i] = bits_of(weight);
    if (!(fabsf(weight) < INFINITY)) atomicMax(args.bags.weights_flag, lane.feature + 1);
  }
}

TBE_KERNEL copy_lanes(RouteArgs args, Tally tally) {
  if (blockIdx.y == 0 && Group().first == 0) check_ends(args, tally);
  for (int position = blockIdx.y; position < args.lanes.lane_count; position += gridDim.y)
    copy_lane(args, tally, position);
}

// It runs as one block.
TBE_KERNEL give_verdict(RouteArgs args, Tally tally) {
  const Count::Verdict verdict{*tally.bad_offsets == 0 ? 0 : 1, args.weights == nullptr ? 0 : 1,
                               static_cast<int64_t>(*tally.bad_ids)};
  for (int slot = threadIdx.x; slot < args.lanes.slot_count; slot += kThreads) {
    if (args.lanes.lane_of_slot[slot] == kVerdictSlot) args.counts[slot].verdict = verdict;
  }
  for (int f = threadIdx.x; args.bags.feature_starts != nullptr && f <= args.lanes.feature_count;
       f += kThreads)
    args.note_start(f);
  __syncthreads();
  if (threadIdx.x == 0) *tally.bad_offsets = *tally.bad_ids = 0;
}

}  // namespace

void Router::route(const Queue& queue, const RouteArgs& args) {
  const Lanes& lanes = args.lanes;
  const int64_t samples = args.bags.most;
  const bool copies = lanes.lane_count == lanes.feature_count && args.bad_ids != BadIds::kSkip;
  const int64_t cells = copies ? 0 : lanes.lane_count * samples + 1;
  auto* verdict = reinterpret_cast<unsigned long long*>(cells_.reserve(2 + cells));
  const Tally tally{verdict, verdict + 1, cells_.data() + 2};
  if (args.weights != nullptr)
    check(cudaMemsetAsync(args.bags.weights_flag, 0, sizeof(int32_t), queue.stream),
          "clear memory");
  if (copies) {
    const int64_t threads = std::max(samples, args.id_count / lanes.lane_count) / 2;
    launch(queue, {threads, lanes.lane_count}, copy_lanes, args, tally);
  } else {
    if (args.bags.links != nullptr && samples > 0) link(queue, args);
    scratch_.reserve(exclusive_sum(queue, {}, tally.cells, cells));
    const Grid grid{samples * group_size(args.id_count, args.bag_count), lanes.lane_count};
    launch(queue, grid, count_cells, args, tally);
    exclusive_sum(queue, {scratch_.data(), scratch_.size()}, tally.cells, cells);
    launch(queue, grid, fill_cells, args, tally);
  }
  launch(queue, {}, give_verdict, args, tally);
}

}  // namespace tbe::cuda
