// Checks a batch and gives its verdict. Where every lane is a copy of its feature's ids, the
// places are known beforehand, and one pass here writes them. split.cu handles all other batches.

#include "kernels/cuda/findings.h"

namespace tbe::cuda {
namespace {

__device__ Count::Lane count_of_copy(const FeatureIds& in) {
  return {in.feature.pooled ? in.bags : 0, in.ids};
}

// All threads of a warp call this together.
__device__ int64_t words_before(const RouteArgs& args, int32_t slot) {
  const Group warp(kWarp);
  int64_t words = 0;
  for (int other = warp.member; other < slot; other += kWarp) {
    const int32_t lane = args.lanes.lane_of_slot[other];
    if (lane == kVerdictSlot) continue;
    const FeatureIds in(args, args.lanes.lanes[lane].feature);
    words += lane_room(count_of_copy(in), args.weights != nullptr, in.feature.has_keys());
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    words += warp.from(warp.member ^ distance, words);
  return words;
}

// Returns how many of this thread's ids were bad.
__device__ uint32_t copy_row_numbers(const FeatureIds& in, uint32_t* rows) {
  const Group thread;
  uint32_t bad = 0;
#pragma unroll 4
  for (int64_t i = thread.first; i < in.ids; i += thread.stride) {
    const uint64_t id = __ldg(in.indices + in.first_id + i);
    const bool fits = id < static_cast<uint64_t>(in.feature.rows);
    rows[i] = fits ? static_cast<uint32_t>(id) : 0;
    bad += fits ? 0 : 1;
  }
  return bad;
}

__device__ void copy_hashes(const FeatureIds& in, uint32_t* low_halves, uint32_t* high_halves) {
  const Group thread;
  for (int64_t i = thread.first; i < in.ids; i += thread.stride) {
    const uint64_t hash = hash_of_key(__ldg(in.indices + in.first_id + i));
    low_halves[i] = static_cast<uint32_t>(hash);
    high_halves[i] = static_cast<uint32_t>(hash >> 32);
  }
}

__device__ void copy_lane(const RouteArgs& args, Findings* findings, const Lane& lane) {
  const int64_t earlier = words_before(args, lane.slot);
  const FeatureIds in(args, lane.feature);
  const Count::Lane count = count_of_copy(in);
  const int64_t words = lane_words(count, args.weights != nullptr, in.feature.has_keys());
  const Group thread;
  if (!in.in_bounds || earlier + words > args.message_room) {
    if (thread.first == 0) report_bad_offsets(findings);
    return;
  }

  const bool first_slice = lane.first_column == 0;
  uint32_t* offsets = args.message + earlier;
  uint32_t* rows = offsets + count.pieces + 1;
  if (thread.first == 0) {
    args.counts[lane.slot].lane = count;
    offsets[0] = 0;
  }
  for (int64_t bag = thread.first; bag < in.bags; bag += thread.stride) {
    const int64_t begin = __ldg(in.offsets + bag);
    const int64_t end = __ldg(in.offsets + bag + 1);
    if (end < begin) report_bad_offsets(findings);
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    if (in.feature.pooled) offsets[bag + 1] = narrow(end) - narrow(in.first_id);
    if (in.feature.mean && !in.feature.direct && first_slice)
      args.bags.scales[in.first_entry + bag] = mean_scale(narrow(end) - narrow(begin));
  }
  if (in.feature.has_keys()) {
    copy_hashes(in, rows, offsets + words - in.ids);
  } else {
    const uint32_t bad = copy_row_numbers(in, rows);
    if (first_slice) report_bad_ids(args, findings, in.feature.table, bad);
  }
  for (int64_t i = thread.first; args.weights != nullptr && i < in.ids; i += thread.stride) {
    args.bags.places[rows + i - args.message] = in.first_id + i;
    rows[in.ids + i] = bits_of(args.weights[in.first_id + i]);
    check_weight(args, lane.feature, in.first_id + i);
  }
}

TBE_KERNEL copy_lanes(RouteArgs args, Findings* findings) {
  check_ends(args, findings);
  for (int lane = blockIdx.y; lane < args.lanes.lane_count; lane += gridDim.y)
    copy_lane(args, findings, args.lanes.lanes[lane]);
}

// It runs as one block.
TBE_KERNEL give_verdict(RouteArgs args, Findings* findings) {
  const Count::Verdict verdict{findings->bad_offsets == 0 ? 0 : 1, args.weights == nullptr ? 0 : 1,
                               static_cast<int64_t>(findings->bad_ids)};
  for (int slot = threadIdx.x; slot < args.lanes.slot_count; slot += kThreads) {
    if (args.lanes.lane_of_slot[slot] == kVerdictSlot) args.counts[slot].verdict = verdict;
  }
  for (int f = threadIdx.x; args.bags.feature_starts != nullptr && f <= args.lanes.feature_count;
       f += kThreads)
    args.note_start(f);
  __syncthreads();
  if (threadIdx.x == 0) *findings = {};
}

}  // namespace

void Router::route(const Queue& queue, const RouteArgs& args) {
  const Lanes& lanes = args.lanes;
  if (args.weights != nullptr)
    check(cudaMemsetAsync(args.bags.weights_flag, 0, sizeof(int32_t), queue.stream),
          "clear memory");
  if (lanes.copies) {
    const int64_t threads = std::max(args.most_bags, args.id_count / lanes.feature_count) / 2;
    launch(queue, {threads, lanes.lane_count}, copy_lanes, args, findings_.data());
  } else {
    if (args.bags.links != nullptr) link(queue, args);
    split(queue, args);
  }
  launch(queue, {}, give_verdict, args, findings_.data());
}

}  // namespace tbe::cuda
