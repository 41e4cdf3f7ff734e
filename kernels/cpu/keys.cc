// The key kernels on a CPU. All threads share the probes and the new rows. One thread makes each
// table's changes to its index.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <span>
#include <utility>

#include "kernels/cpu/device.h"
#include "kernels/cpu/one_thread.h"
#include "kernels/cpu/prefetch.h"

namespace tbe::cpu {
namespace {

// A task takes so many ids, and asks for their buckets so far ahead.
constexpr int64_t kTaskIds = 2048;
constexpr int64_t kKeysAhead = 96;

struct ManyThreads {
  template <class T>
  static T add(T* to, T value) {
    return std::atomic_ref(*to).fetch_add(value, std::memory_order_relaxed);
  }
  // Unless `exactly`, it need not tell the old value.
  static uint32_t exchange(uint32_t* to, uint32_t value,
                           bool exactly) {  // NOLINT(*-non-const-parameter)
    const std::atomic_ref word(*to);
    if (!exactly) word.store(value, std::memory_order_relaxed);
    if (!exactly || word.load(std::memory_order_relaxed) == value) return value;
    return word.exchange(value, std::memory_order_relaxed);
  }
};

// Finds keys in rounds, a bucket further in each. Whether a key lies in a bucket is a toss-up, so
// nothing branches on that. The list of open keys is shortened in a pass of its own, which lets the
// loads from the index overlap.
class Prober {
 public:
  Prober(const KeyTable& table, const KeyBlock& keys, int64_t begin, int64_t end)
      : index_(table.index), is_live_(table.liveness()), keys_(keys), count_(end - begin) {
    for (int64_t n = 0; n < count_; ++n) {
      open_[n] = static_cast<uint32_t>(begin + n);
      buckets_[n] = index_.home(keys_.hash(begin + n));
    }
  }

  void find() {
    while (count_ > 0) {
      look();
      keep_flagged(0);
      for (int64_t n = 0; n < count_; ++n) flags_[n] = index_.passed[buckets_[n]] != 0;
      keep_flagged(1);
    }
  }

 private:
  const KeyEntry* bucket(int64_t n) const {
    return index_.entries + int64_t{buckets_[n]} * kKeyWays;
  }

  // Flags the keys that are not in their bucket.
  void look() {
    const KeyBlock keys = keys_;
    const Liveness is_live = is_live_;
    const int64_t count = count_;
    for (int64_t n = 0; n < std::min(kKeysAhead, count); ++n) prefetch(bucket(n));
    for (int64_t n = 0; n < count; ++n) {
      if (n + kKeysAhead < count) prefetch(bucket(n + kKeysAhead));
      const KeyEntry* entries = bucket(n);
      const uint64_t hash = keys.hash(open_[n]);
      uint32_t ways = 0;
      for (uint32_t w = 0; w < kKeyWays; ++w)
        ways += static_cast<uint32_t>(entries[w].hash == hash) << w;
      const auto way = [&] { return std::countr_zero(ways | 1U << kKeyWays) % kKeyWays; };
      // Few entries have expired or been removed, and still have the hash.
      while ((ways & (0U - static_cast<uint32_t>(!is_live(entries[way()])))) != 0) ways &= ways - 1;
      keys.set(open_[n], {entries[way()].slot * static_cast<uint32_t>(ways != 0),
                          buckets_[n] * kKeyWays + way()});
      flags_[n] = ways == 0;
    }
  }

  void keep_flagged(uint32_t buckets_further) {
    int64_t kept = 0;
    for (int64_t n = 0, count = count_; n < count; ++n) {
      open_[kept] = open_[n];
      buckets_[kept] = buckets_[n] + buckets_further;
      kept += static_cast<int64_t>(flags_[n]);
    }
    count_ = kept;
  }

  const KeyIndex index_;
  const Liveness is_live_;
  const KeyBlock keys_;
  /// The ids that are still to be found, and the bucket that each has come to.
  int64_t count_;
  std::array<uint32_t, kTaskIds> open_;
  std::array<uint32_t, kTaskIds> buckets_;
  std::array<bool, kTaskIds> flags_;
};

void touch_found(const KeyTable table, uint32_t present, const KeyBlock keys, int64_t begin,
                 int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    if (i + kKeysAhead < end) {
      prefetch(table.index.entries + keys.entries[i + kKeysAhead]);
      if (table.uses != nullptr) prefetch(table.uses + keys.slots[i + kKeysAhead]);
    }
    if (keys.slots[i] != kZeroSlot)
      table.touch<ManyThreads>({keys.slots[i], keys.entries[i]}, present);
  }
}

void touch_keys(const KeyUpdate& args, int32_t t, const KeyBlock keys, int64_t begin, int64_t end) {
  TableMisses& part = args.parts[t];
  if (args.touches(t)) touch_found(args.tables[t], part.present, keys, begin, end);
  if (part.count == 0) return;
  const auto count =
      static_cast<Total>(std::count(keys.slots + begin, keys.slots + end, kZeroSlot));
  KeyMiss* next = part.misses + ManyThreads::add(&part.listed, count);
  // Each id writes a miss, and only a true one moves on.
  for (const KeyMiss* const last = next + count; next < last; ++begin) {
    *next = {keys.hash(begin), keys.slots + begin};
    next += keys.slots[begin] == kZeroSlot ? 1 : 0;
  }
}

struct Victim {
  Worth worth;
  uint32_t entry;
};

// Lists every `step`-th key that may be evicted, unless it is worth more than `most`.
void list_victims(const KeyTable& table, HashRange range, uint32_t present, int64_t step,
                  Worth most, std::vector<Victim>& victims) {
  victims.clear();
  table.index.scan(range, 0, step, [&](uint32_t at) {
    const KeyEntry& entry = table.index.entries[at];
    const Worth worth = table.worth(entry, present);
    if (worth <= most && entry.used != present) victims.push_back({worth, at});
  });
}

// Leaves the `wanted` least first. A sample tells which keys are worth too much to be looked at.
void choose_victims(const KeyTable& table, HashRange range, uint32_t present, int64_t wanted,
                    std::vector<Victim>& victims) {
  constexpr int64_t kSampleStep = 17;
  constexpr Worth kAny = ~Worth{0};
  const auto select = [&](int64_t rank) {
    if (rank >= std::ssize(victims)) return kAny;
    std::ranges::nth_element(victims, victims.begin() + rank, {}, &Victim::worth);
    return victims[rank].worth;
  };
  list_victims(table, range, present, kSampleStep, kAny, victims);
  list_victims(table, range, present, 1, select(3 * wanted / kSampleStep / 2 + 8), victims);
  if (std::ssize(victims) < wanted) list_victims(table, range, present, 1, kAny, victims);
  select(wanted);
}

void evict(const KeyTable& table, const TableMisses& part, uint32_t partition,
           std::vector<Victim>& victims) {
  const HashRange range = table.map.range_of_partitions(partition, partition + 1);
  if (table.oldest < INT32_MAX) table.release_expired<OneThread>(range, 0, 1);
  if (table.excess(partition) <= 0) return;
  const int64_t wanted = table.to_evict(partition, table.excess(partition));
  choose_victims(table, range, part.present, wanted, victims);
  const int64_t count = std::min(wanted, std::ssize(victims));
  for (const Victim& victim : std::span(victims).first(count))
    table.release<OneThread>(victim.entry);
  table.tally->evicted += count;

  for (int64_t i = part.search(range.last(), true, 0, part.count) - 1;
       table.excess(partition) > 0 && i >= 0 && range.holds(part.misses[i].hash); --i) {
    if (part.is_newcomer(i)) KeyUpdate::drop<OneThread>(table, part.misses[i]);
  }
}

void change_index(const KeyUpdate& args, int32_t t, std::vector<Victim>& victims) {
  const KeyTable table = args.tables[t];
  const TableMisses part = args.parts[t];
  const auto soon = [&](int64_t i) {
    return part.misses[std::min(i + kKeysAhead, part.count - 1)].hash;
  };
  for (int64_t i = 0; i < part.count; ++i) {
    if (table.min_count > 1) prefetch(table.counters.line_of(soon(i)));
    args.admit<OneThread>(table, part, i);
  }
  for (uint32_t p = table.first_partition; args.evicts(t) && p < table.end_partition; ++p) {
    if (table.excess(p) > 0) evict(table, part, p, victims);
  }
  for (int64_t i = 0; i < part.count; ++i) {
    const uint32_t home = table.index.home(soon(i));
    prefetch(table.index.entries + int64_t{home} * kKeyWays);
    prefetch(table.index.passed + home);
    args.insert<OneThread>(table, part, i);
  }
  for (int64_t i = 0; i < part.count; ++i) args.finish<OneThread>(t, i);
}

class CpuKeyKernels final : public KeyKernels {
 public:
  CpuKeyKernels(ThreadPool& pool, const SimdKernels& simd)
      : pool_(pool), simd_(simd), victims_(pool.threads()) {}

  void find(const KeyLookup& args, Stream /*stream*/) override {
    share_ids(args.work, [&](int32_t t, const KeyBlock& keys, int64_t begin, int64_t end) {
      Prober(args.tables[t], keys, begin, end).find();
      args.report<ManyThreads>(t, end - begin,
                               std::count(keys.slots + begin, keys.slots + end, kZeroSlot));
    });
  }

  void touch(const KeyUpdate& args) override {
    for (int32_t t = 0, earlier = 0; t < args.work.shard_count; ++t) {
      args.begin(t, earlier);
      earlier += static_cast<int32_t>(args.miss_counts[t]);
    }
    share_ids(args.work, [&](int32_t t, const KeyBlock& keys, int64_t begin, int64_t end) {
      touch_keys(args, t, keys, begin, end);
    });
  }

  void make_rows(const KeyUpdate& args) override {
    if (args.all_misses == 0 && args.most_partitions == 0) return;
    const bool numbers = args.use == KeyUse::kNumbering;
    pool_.run(args.work.shard_count, [&](int64_t task, int thread) {
      const auto t = static_cast<int32_t>(task);
      const TableMisses& part = args.parts[t];
      boost::sort::pdqsort_branchless(
          part.misses, part.misses + part.count,
          [](const KeyMiss& a, const KeyMiss& b) { return a.hash < b.hash; });
      if (part.changes) change_index(args, t, victims_[thread]);
      for (int64_t i = 0; numbers && i < part.count; ++i) args.number(t, i);
    });
    share(
        args.work.shard_count,
        [&](int32_t t) { return args.parts[t].changes ? args.parts[t].count : 0; },
        [&](int32_t t, int64_t begin, int64_t end) { simd_.start_rows(args, t, begin, end); });
  }

  void move(const KeyMove& args) override {
    args.take<OneThread>(0, 1);
    for (const KeyEntry& entry : std::span(args.taken, *args.count))
      args.to.insert<OneThread>(entry, &args.table.tally->end_bucket);
  }

  void release_expired(const KeyTable& table, HashRange range, int64_t /*entries*/) override {
    table.release_expired<OneThread>(range, 0, 1);
  }

  void edit(const KeyEdit& args) override {
    for (int64_t i = 0; i < args.block.ids; ++i) args.apply<OneThread>(i);
  }

 private:
  /// Calls `body(list, begin, end)` on ranges that cover each list of `length(list)` items.
  template <class Length, class Body>
  void share(int32_t lists, const Length& length, const Body& body) {
    tasks_.clear();
    for (int32_t list = 0; list < lists; ++list) {
      for (int64_t begin = 0; begin < length(list); begin += kTaskIds)
        tasks_.emplace_back(list, begin);
    }
    pool_.run(std::ssize(tasks_), [&](int64_t task, int /*thread*/) {
      const auto [list, begin] = tasks_[task];
      body(list, begin, std::min(begin + kTaskIds, length(list)));
    });
  }

  template <class Body>
  void share_ids(const LookupBatch& work, const Body& body) {
    share(
        work.block_count, [&](int32_t b) { return KeyBlock(work.blocks[b]).ids; },
        [&](int32_t b, int64_t begin, int64_t end) {
          body(work.blocks[b].shard, KeyBlock(work.blocks[b]), begin, end);
        });
  }

  ThreadPool& pool_;
  const SimdKernels& simd_;
  std::vector<std::pair<int32_t, int64_t>> tasks_;
  /// Each thread has its own.
  std::vector<std::vector<Victim>> victims_;
};

}  // namespace

std::unique_ptr<KeyKernels> CpuDevice::make_key_kernels() {
  return std::make_unique<CpuKeyKernels>(pool_, simd_);
}

}  // namespace tbe::cpu
