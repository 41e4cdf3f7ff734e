#include "runtime/tables/key_shard.h"

#include <algorithm>
#include <bit>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cmath>

#include "tbe/error.h"

namespace tbe {
namespace {

// The share of the index's entries that are in use. At the second it grows, back to the first.
constexpr double kLeastLoad = 0.6;
constexpr double kMostLoad = 0.75;
// For each new key, so many entries move. The part that has not moved yet so stays below 80%.
constexpr int64_t kMovesForKey = 24;
constexpr int64_t kLeastMoves = 1 << 14;
// An expired key is removed within this share of its life.
constexpr int64_t kSweepsInLife = 16;
// Kernels may read this far past the last row.
constexpr int64_t kRowsPadding = 256;
constexpr int64_t kDownloadEntries = 1 << 18;
// If more keys than this many and a quarter of the slots leave, the next save takes the whole
// table.
constexpr int64_t kLeastReleased = 1024;

uint32_t line_shift(int64_t counter_bytes) {
  return 64 - std::countr_zero(static_cast<uint64_t>(counter_bytes / UseCounters::kLineBytes));
}

}  // namespace

KeyShard::KeyShard(Device& device, const Config& config, const TableConfig& table, KeyMap map,
                   int index, Shard& shard)
    : device_(device),
      shard_(shard),
      view_{.tally = &shard.tally->keys,
            .map = map,
            .first_partition = map.first_partition(index),
            .end_partition = map.first_partition(index + 1),
            .capacity = table.rows,
            .min_count = static_cast<int32_t>(table.min_count),
            .oldest =
                table.expire_steps > 0 ? static_cast<int32_t>(table.expire_steps - 1) : INT32_MAX,
            .init_range = static_cast<float>(table.init_range)},
      range_(map.range_of(index)),
      resident_(table.placement == Placement::kResident),
      counts_uses_(table.eviction == Eviction::kLfu),
      expire_steps_(table.expire_steps),
      cache_fraction_(table.placement == Placement::kCached ? config.cache.fraction : -1),
      swept_(range_.begin),
      weights_(device, resident_ ? Memory::kDevice : Memory::kOffload) {
  held_.reset(table.rows > 0 ? map.partitions() : 0);
  view_.held = held_.data();
  if (table.min_count > 1) {
    counters_.reset(table.count_memory / kPrefixes * range_.size());
    const uint32_t shift = line_shift(table.count_memory);
    changed_lines_.reset(Marks::words_for(counter_lines()));
    view_.counters = {counters_.data(),
                      shift,
                      static_cast<uint32_t>(range_.first() >> shift),
                      {changed_lines_.data()}};
  }
  view_.index.first_hash = range_.first();
  view_.index.scale = scale_for(kKeyWays);
  grow_rows(0);
  grow_index({}, 0);
}

int64_t KeyShard::bytes(Memory memory) const {
  if (memory == Memory::kOffload) return resident_ ? 0 : weights_.bytes();
  return (resident_ ? weights_.bytes() : 0) + state_.bytes() + stamps_.bytes() + seeds_.bytes() +
         cache_records_.bytes() + cache_slots_.bytes() + cache_lines_.bytes() + entries_.bytes() +
         passed_.bytes() + free_slots_.bytes() + uses_.bytes() + changed_rows_.bytes() +
         released_.bytes() +
         static_cast<int64_t>((held_.size() + changed_lines_.size()) * sizeof(uint32_t) +
                              counters_.size());
}

// The arrays of a resident shard grow apart, and its layout has the distances between them.
void KeyShard::grow_rows(int64_t slots) {
  if (slots > kMaxShardKeys) throw SystemError("a rank can hold at most 2^31 keys of one table");
  const int64_t rows = shard_.rows = kFirstSlot + slots;
  RowLayout& layout = shard_.layout;
  shard_.memory = weights_.grow(rows * layout.weights_stride + kRowsPadding);
  const auto distance = [&](const void* array) {
    return reinterpret_cast<intptr_t>(array) - reinterpret_cast<intptr_t>(shard_.memory);
  };
  if (resident_ && layout.state_stride > 0)
    layout.state_offset = distance(state_.grow(rows * layout.state_stride + kRowsPadding));
  if (resident_ && shard_.stamped()) {
    const bool beside_state = layout.stamp_stride > int64_t{sizeof(double)};
    layout.stamp_offset = distance(beside_state ? state_.data() + sizeof(double)
                                                : static_cast<void*>(stamps_.grow(rows)));
  }
  if (shard_.stochastic) shard_.seeds = seeds_.grow(rows);
  if (counts_uses_) view_.uses = uses_.grow(rows);
  view_.free_slots = free_slots_.grow(rows);
  shard_.changed.words = changed_rows_.grow(Marks::words_for(rows));
  view_.released = released_.grow(kLeastReleased + rows / 4);
  view_.room_for_released = released_.size();
  if (cache_fraction_ < 0) return;
  const int64_t lines =
      std::clamp<int64_t>(std::llround(cache_fraction_ * static_cast<double>(rows)),
                          std::max<int64_t>(1, cache_lines_.size()), kMaxCacheLines);
  shard_.rows = std::max(rows, cache_slots_.size());
  shard_.cache = {cache_slots_.grow(rows),
                  cache_records_.grow(lines * layout.weights_stride + kRowsPadding),
                  cache_lines_.grow(lines), &shard_.tally->cache, static_cast<uint32_t>(lines)};
}

double KeyShard::entries_at(uint64_t scale) const {
  return static_cast<double>(scale) * kKeyWays * range_.size() / kPrefixes;
}

uint64_t KeyShard::scale_for(int64_t keys) const {
  return 1 + static_cast<uint64_t>(static_cast<double>(keys) / kLeastLoad / entries_at(1));
}

// The index grows in place, from its end to its start, a part at each update.
void KeyShard::grow_index(const KeyTally& known, int64_t more) {
  KeyIndex& index = view_.index;
  // The part that was swept longest ago is as full as if no other part had been swept since.
  const int64_t keys =
      known.held() + more + static_cast<int64_t>(known.expired - expired_at_round_[1]);
  const int64_t at_a_time = std::max(more, kLeastMoves);
  const bool is_full = static_cast<double>(keys) > kMostLoad * entries_at(index.scale);
  const bool moves = is_full || is_moving();
  if (is_full) {
    move_keys(INT64_MAX, at_a_time);
    index.old_scale = std::exchange(index.scale, scale_for(keys));
    index.unmoved = known.held() > 0 ? range_.end : 0;
  }
  move_keys(std::max(kMovesForKey * more, kLeastMoves), at_a_time);
  make_room_at_end(index, moves ? read_tally().end_bucket : known.end_bucket, more);
}

// No partition lies on both sides of `unmoved`, or a scan of it would cross the gap between them.
void KeyShard::move_keys(int64_t entries, int64_t at_a_time) {
  KeyIndex& index = view_.index;
  const KeyMap& map = view_.map;
  const double in_partition =
      entries_at(index.old_scale) / (view_.end_partition - view_.first_partition);
  while (is_moving() && entries > 0) {
    const auto end = static_cast<uint32_t>(index.unmoved / (kPrefixes / map.partitions()));
    const double wanted =
        std::ceil(static_cast<double>(std::min(entries, at_a_time)) / in_partition);
    const auto count = static_cast<uint32_t>(std::min<double>(wanted, end - view_.first_partition));
    const HashRange range = map.range_of_partitions(end - count, end);
    const uint32_t last = index.home(range.last());
    const int64_t most = (int64_t{last} - index.home(range.first()) + 1) * kKeyWays +
                         device_.download(index.passed + last, 1).front();
    KeyIndex to = index;
    to.unmoved = range.begin;
    make_room_at_end(to, read_tally().end_bucket, most);
    to.entries = index.entries;
    to.passed = index.passed;
    device_.zero(moving_count_.data(), sizeof(Total));
    device_.key_kernels().move(
        {view_, to, range, moving_.reserve(most), most, moving_count_.data()});
    index = to;
    entries -= most;
  }
}

// It is enough even if all these keys have their home in the last bucket.
void KeyShard::make_room_at_end(const KeyIndex& index, uint32_t end_bucket, int64_t keys) {
  const int64_t buckets =
      std::max<int64_t>(index.home(range_.last()) + 1, end_bucket) + keys / kKeyWays + 2;
  view_.index.entries = entries_.grow(buckets * kKeyWays);
  view_.index.passed = passed_.grow(buckets);
}

void KeyShard::sweep(const KeyTally& known) {
  if (expire_steps_ == 0 || is_moving()) return;
  const int64_t prefixes = (kSweepsInLife * range_.size() + expire_steps_ - 1) / expire_steps_;
  const auto end = static_cast<uint32_t>(std::min<int64_t>(swept_ + prefixes, range_.end));
  release_expired({swept_, end});
  if (swept_ == range_.begin) expired_at_round_ = {known.expired, expired_at_round_[0]};
  swept_ = end == range_.end ? range_.begin : end;
}

void KeyShard::sweep_all() {
  if (expire_steps_ > 0) release_expired(range_);
}

void KeyShard::release_expired(HashRange range) {
  device_.key_kernels().release_expired(view_, range,
                                        entries_.size() * range.size() / range_.size());
}

void KeyShard::clear(int64_t expected) {
  device_.zero(entries_.data(), entries_.bytes());
  device_.zero(passed_.data(), passed_.bytes());
  device_.zero(held_.data(), held_.size() * sizeof(uint32_t));
  for (Total* count : {&view_.tally->slots, &view_.tally->free_slots})
    device_.zero(count, sizeof(Total));
  device_.zero(&view_.tally->end_bucket, sizeof(uint32_t));
  view_.index.unmoved = 0;
  view_.index.scale = std::max(view_.index.scale, scale_for(expected));
  make_room_at_end(view_.index, 0, 0);
  clear_counters();
}

std::vector<HeldKey> KeyShard::keys(const MarkedRows* only) const {
  const KeyTally tally = read_tally();
  const Liveness is_live{tally.now, view_.oldest};
  std::vector<HeldKey> keys;
  keys.reserve(only == nullptr ? tally.held() : only->count());
  for (int64_t first = 0; first < entries_.size(); first += kDownloadEntries) {
    for (const KeyEntry& entry : device_.download(
             entries_.data() + first, std::min(kDownloadEntries, entries_.size() - first))) {
      if ((only == nullptr || only->has(entry.slot)) && is_live(entry))
        keys.push_back(
            {key_of_hash(entry.hash), entry.slot,
             static_cast<int32_t>(std::min<uint32_t>(tally.now - entry.used, INT32_MAX))});
    }
  }
  boost::sort::pdqsort_branchless(keys.begin(), keys.end(),
                                  [](const HeldKey& a, const HeldKey& b) { return a.key < b.key; });
  return keys;
}

std::optional<KeyChanges> KeyShard::take_changes(bool wanted) {
  const KeyTally tally = read_tally();
  const MarkedRows rows(device_, shard_.changed, changed_rows_.size() * Marks::kInWord);
  const MarkedRows lines(device_, view_.counters.changed, counter_lines());
  for (Total* count : {&view_.tally->released, &view_.tally->unlisted})
    device_.zero(count, sizeof(Total));
  const std::optional<uint32_t> then = std::exchange(taken_at_, tally.now);
  if (!wanted || !then || tally.unlisted > 0 || rows.count() > kFirstSlot + tally.held() / 2)
    return std::nullopt;

  KeyChanges changes{keys(&rows),
                     {},
                     lines.list(),
                     tally.held(),
                     static_cast<int32_t>(std::min<uint32_t>(tally.now - *then, INT32_MAX))};
  for (const uint64_t hash : device_.download(released_.data(), tally.released))
    changes.left.push_back(key_of_hash(hash));
  std::ranges::sort(changes.left);
  changes.left.erase(std::ranges::unique(changes.left).begin(), changes.left.end());
  return changes;
}

void KeyShard::clear_counters() {
  device_.zero(counters_.data(), counters_.size());
  taken_at_.reset();
}

std::vector<int32_t> KeyShard::uses() const { return device_.download(uses_.data(), uses_.size()); }

std::vector<uint8_t> KeyShard::counters() const {
  return device_.download(counters_.data(), counters_.size());
}

// A key has the same places in its line at any size. So a line stands for all lines of a larger
// table that its hashes go to, and the greatest counters of those stand for it.
void KeyShard::raise_counters(int64_t all_bytes, int64_t first, std::span<const uint8_t> lines) {
  constexpr int64_t kLine = UseCounters::kLineBytes;
  if (counters_.size() == 0 || lines.empty()) return;
  const uint32_t their_shift = line_shift(all_bytes);
  const uint32_t shift = view_.counters.shift;
  const uint64_t least =
      std::max(range_.first(), static_cast<uint64_t>(first / kLine) << their_shift);
  const uint64_t most =
      std::min(range_.last(),
               (static_cast<uint64_t>((first + std::ssize(lines)) / kLine) << their_shift) - 1);
  if (least > most) return;
  taken_at_.reset();
  uint8_t* place = view_.counters.line_of(least);
  std::vector own = device_.download(place, ((most >> shift) - (least >> shift) + 1) * kLine);
  const uint32_t finer = std::min(shift, their_shift);
  for (uint64_t part = least >> finer; part <= most >> finer; ++part) {
    const uint8_t* from = &lines[(part << finer >> their_shift) * kLine - first];
    uint8_t* to = &own[((part << finer >> shift) - (least >> shift)) * kLine];
    std::transform(from, from + kLine, to, to, [](uint8_t a, uint8_t b) { return std::max(a, b); });
  }
  device_.upload(place, own.data(), own.size());
}

}  // namespace tbe
