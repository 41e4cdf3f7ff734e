// The key kernels on a GPU. Each launch covers all tables.

#include "kernels/cuda/keys.h"

#include <bit>

#include "kernels/cuda/device.h"
#include "kernels/cuda/primitives.h"

namespace tbe::cuda {
namespace {

// A group reads a bucket in one transaction, an entry for each member. The member that has the key
// writes its place. Returns whether there was one.
__device__ bool probe(const KeyIndex& index, Liveness is_live, const Group& group,
                      const KeyBlock& keys, int64_t i) {
  const uint64_t hash = keys.hash(i);
  for (uint32_t bucket = index.home(hash);; ++bucket) {
    const uint32_t at = bucket * kKeyWays + group.member;
    const KeyEntry entry = index.entries[at];
    const bool has_key = entry.hash == hash && is_live(entry);
    if (has_key) keys.set(i, {entry.slot, at});
    if (group.vote(has_key) != 0) return true;
    if (index.passed[bucket] == 0) return false;
  }
}

TBE_KERNEL find_each(KeyLookup args) {
  const Group group(kKeyWays);
  for (int b = blockIdx.y; b < args.work.block_count; b += gridDim.y) {
    const KeyBlock keys(args.work.blocks[b]);
    if (group.first >= keys.ids) continue;
    const int32_t t = args.work.blocks[b].shard;
    const KeyIndex index = args.tables[t].index;
    const Liveness is_live = args.tables[t].liveness();
    Total missed = 0;
    for (int64_t i = group.first; i < keys.ids; i += group.stride) {
      if (probe(index, is_live, group, keys, i) || group.member > 0) continue;
      keys.set(i, {});
      ++missed;
    }
    args.report<ManyThreads>(t, group.first == 0 && group.member == 0 ? keys.ids : 0, missed);
  }
}

TBE_KERNEL begin_tables(KeyUpdate args) {
  const Group thread;
  for (int t = thread.first; t < args.work.shard_count; t += thread.stride) {
    Total earlier = 0;
    for (int other = 0; other < t; ++other) earlier += args.miss_counts[other];
    args.begin(t, static_cast<int64_t>(earlier));
  }
}

// It lists the misses in `unsorted`, where they lie as they will in the update's own list.
TBE_KERNEL touch_each(KeyUpdate args, KeyMiss* unsorted, uint32_t* tables) {
  const Group thread;
  for (int b = blockIdx.y; b < args.work.block_count; b += gridDim.y) {
    const KeyBlock keys(args.work.blocks[b]);
    const int32_t t = args.work.blocks[b].shard;
    TableMisses& part = args.parts[t];
    for (int64_t i = thread.first; i < keys.ids; i += thread.stride) {
      if (keys.slots[i] == kZeroSlot) {
        const auto at =
            static_cast<int64_t>(part.misses - args.misses + atomicAdd(&part.listed, Total{1}));
        unsorted[at] = {keys.hash(i), keys.slots + i};
        tables[at] = t;
      } else if (args.touches(t)) {
        args.tables[t].touch<ManyThreads>({keys.slots[i], keys.entries[i]}, part.present);
      }
    }
  }
}

// Three stable sorts, in this order, sort the misses by table and hash.
enum class Digit { kLowHalf, kHighHalf, kTable };

TBE_KERNEL pick_digits(const KeyMiss* unsorted, const uint32_t* tables, int64_t count, Digit digit,
                       Pairs pairs) {
  const Group thread;
  for (int64_t i = thread.first; i < count; i += thread.stride) {
    if (digit == Digit::kLowHalf) pairs.values[i] = i;
    const uint32_t at = pairs.values[i];
    pairs.keys[i] =
        digit == Digit::kTable
            ? tables[at]
            : static_cast<uint32_t>(unsorted[at].hash >> (digit == Digit::kHighHalf ? 32 : 0));
  }
}

TBE_KERNEL gather_misses(KeyUpdate args, const KeyMiss* unsorted, const uint32_t* order) {
  const Group thread;
  for (int64_t i = thread.first; i < args.all_misses; i += thread.stride)
    args.misses[i] = unsorted[order[i]];
}

enum class Pass { kNumber, kAdmit, kInsert, kFinish, kStartRow };

template <Pass kPass>
TBE_KERNEL pass_over_misses(KeyUpdate args) {
  for (int t = blockIdx.y; t < args.work.shard_count; t += gridDim.y) {
    const TableMisses& part = args.parts[t];
    if (kPass != Pass::kNumber && !part.changes) continue;
    const Group group(kPass == Pass::kStartRow ? group_size(args.work.shards[t].dim) : 1);
    for (int64_t i = group.first; i < part.count; i += group.stride) {
      if (kPass == Pass::kNumber) args.number(t, i);
      if (kPass == Pass::kAdmit) args.admit<ManyThreads>(args.tables[t], part, i);
      if (kPass == Pass::kInsert) args.insert<ManyThreads>(args.tables[t], part, i);
      if (kPass == Pass::kFinish) args.finish<ManyThreads>(t, i);
      if (kPass == Pass::kStartRow) args.start_row(t, i, {group.member, group.size});
    }
  }
}

TBE_KERNEL take_entries(KeyMove args) {
  const Group thread;
  args.take<ManyThreads>(thread.first, thread.stride);
}

TBE_KERNEL insert_entries(KeyMove args) {
  const Group thread;
  for (Total i = thread.first; i < *args.count; i += thread.stride)
    args.to.insert<ManyThreads>(args.taken[i], &args.table.tally->end_bucket);
}

TBE_KERNEL release_each_expired(KeyTable table, HashRange range) {
  const Group thread;
  table.release_expired<ManyThreads>(range, thread.first, thread.stride);
}

TBE_KERNEL edit_each(KeyEdit args) {
  const Group thread;
  for (int64_t i = thread.first; i < args.block.ids; i += thread.stride) args.apply<ManyThreads>(i);
}

class CudaKeyKernels final : public KeyKernels {
 public:
  explicit CudaKeyKernels(CudaDevice& device) : device_(device) {}

  void find(const KeyLookup& args, Stream stream) override {
    const LookupBatch& work = args.work;
    launch(device_.queue(stream), {work.most_ids * kKeyWays, work.block_count}, find_each, args);
  }

  void touch(const KeyUpdate& args) override {
    KeyMiss* unsorted = unsorted_.reserve(args.all_misses);
    uint32_t* tables = words_.reserve(5 * args.all_misses);
    const Queue queue = device_.queue();
    launch(queue, {args.work.shard_count}, begin_tables, args);
    launch(queue, {args.work.most_ids, args.work.block_count}, touch_each, args, unsorted, tables);
  }

  void make_rows(const KeyUpdate& args) override {
    const Queue queue = device_.queue();
    const auto pass = [&](void (*kernel)(KeyUpdate), int group = 1) {
      if (args.all_misses > 0)
        launch(queue, {args.most_misses * group, args.work.shard_count}, kernel, args);
    };
    if (args.all_misses > 0) sort_misses(queue, args);
    if (args.use == KeyUse::kNumbering) return pass(pass_over_misses<Pass::kNumber>);
    pass(pass_over_misses<Pass::kAdmit>);
    if (args.most_partitions > 0) evict(queue, args);
    pass(pass_over_misses<Pass::kInsert>);
    pass(pass_over_misses<Pass::kFinish>);
    pass(pass_over_misses<Pass::kStartRow>, group_size(args.work.most_dim));
  }

  void move(const KeyMove& args) override {
    launch(device_.queue(), {args.most}, take_entries, args);
    launch(device_.queue(), {args.most}, insert_entries, args);
  }

  void release_expired(const KeyTable& table, HashRange range, int64_t entries) override {
    launch(device_.queue(), {entries}, release_each_expired, table, range);
  }

  void edit(const KeyEdit& args) override {
    launch(device_.queue(), {args.block.ids}, edit_each, args);
  }

 private:
  void sort_misses(const Queue& queue, const KeyUpdate& args) {
    const int64_t count = args.all_misses;
    uint32_t* const tables = words_.data();
    Pairs pairs{tables + count, tables + 2 * count};
    Pairs spare{tables + 3 * count, tables + 4 * count};
    scratch_.reserve(sort_pairs(queue, {}, pairs, spare, count, 32));
    const auto table_bits = static_cast<int>(std::bit_width<uint32_t>(args.work.shard_count));
    for (const Digit digit : {Digit::kLowHalf, Digit::kHighHalf, Digit::kTable}) {
      launch(queue, {count}, pick_digits, unsorted_.data(), tables, count, digit, pairs);
      sort_pairs(queue, {scratch_.data(), scratch_.size()}, pairs, spare, count,
                 digit == Digit::kTable ? table_bits : 32);
    }
    launch(queue, {count}, gather_misses, args, unsorted_.data(), pairs.values);
  }

  CudaDevice& device_;
  Buffer<KeyMiss> unsorted_{device_};
  /// Each miss's table, and then the arrays of the sort.
  Buffer<uint32_t> words_{device_};
  Buffer<char> scratch_{device_};
};

}  // namespace

std::unique_ptr<KeyKernels> CudaDevice::make_key_kernels() {
  return std::make_unique<CudaKeyKernels>(*this);
}

}  // namespace tbe::cuda
