// The memory of a key table's shard: its rows, its index and its counters, and how they grow.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/buffer.h"
#include "kernels/key_kernels.h"
#include "runtime/tables/marked_rows.h"

namespace tbe {

/// The entries of an index are numbered in 32 bits.
constexpr int64_t kMaxShardKeys = int64_t{1} << 31;

struct HeldKey {
  int64_t key;
  uint32_t slot;
  /// The updates since one touched it.
  int32_t age;
};

/// What has happened to a shard between two saves. Each list is in ascending order.
struct KeyChanges {
  /// The keys that are new, or whose rows have changed.
  std::vector<HeldKey> keys;
  /// Those that have left, though some may have come back.
  std::vector<int64_t> left;
  std::vector<uint32_t> counter_lines;
  int64_t held = 0;
  /// The updates by which all other keys have aged.
  int32_t aged = 0;
};

/// Its calls queue work on Stream::kCompute.
class KeyShard {
 public:
  /// It is shard `index` of the map, which must have partitions. It gives `shard` its rows.
  KeyShard(Device& device, const Config& config, const TableConfig& table, KeyMap map, int index,
           Shard& shard);

  /// It changes when the shard grows.
  const KeyTable& view() const { return view_; }
  HashRange range() const { return range_; }
  /// Of so many keys of the whole table, about this many are its own.
  int64_t share_of(int64_t keys) const {
    return (keys * range_.size() + kPrefixes - 1) / kPrefixes;
  }
  int64_t bytes(Memory memory) const;

  /// Room for slots up to this many.
  void grow_rows(int64_t slots);
  /// Makes room in the index for `more` keys, at a cost in proportion to those. `known` is the
  /// tally as it is now. While the index grows, this waits for the device.
  void grow_index(const KeyTally& known, int64_t more);
  /// Removes the expired keys of the next part of the index.
  void sweep(const KeyTally& known);
  void sweep_all();
  /// The `expected` keys may then come in any order, even one range of hashes after another.
  void clear(int64_t expected);

  /// The rest wait for the device. This one lists the keys that have not expired, in their order.
  std::vector<HeldKey> keys(const MarkedRows* only = nullptr) const;
  /// What has changed since the last call, if that is `wanted`, is known, and is not most keys. No
  /// expired key may be left.
  std::optional<KeyChanges> take_changes(bool wanted);
  KeyTally read_tally() const { return device_.download(view_.tally, 1).front(); }
  /// By slot. It is empty unless eviction is by LFU.
  std::vector<int32_t> uses() const;
  /// This shard's part of the counters of `min_count`. Without those it is empty.
  std::vector<uint8_t> counters() const;
  /// Raises the counters to those of another table, which has `all_bytes` of them. `lines` are its
  /// lines from byte `first` on. Those that are not for this shard's keys do not count.
  void raise_counters(int64_t all_bytes, int64_t first, std::span<const uint8_t> lines);
  void clear_counters();

 private:
  /// The entries that are some key's home, at this scale.
  double entries_at(uint64_t scale) const;
  uint64_t scale_for(int64_t keys) const;
  int64_t counter_lines() const {
    return static_cast<int64_t>(counters_.size()) / UseCounters::kLineBytes;
  }
  bool is_moving() const { return view_.index.unmoved > range_.begin; }
  void move_keys(int64_t entries, int64_t at_a_time);
  void make_room_at_end(const KeyIndex& index, uint32_t end_bucket, int64_t keys);
  void release_expired(HashRange range);

  Device& device_;
  Shard& shard_;
  KeyTable view_;
  HashRange range_;
  bool resident_;
  bool counts_uses_;
  int64_t expire_steps_;
  /// It is negative unless the table is cached.
  double cache_fraction_;
  /// The prefix at which the next sweep begins.
  uint32_t swept_;
  /// `KeyTally::expired` when the sweeps last came round to the start, and the time before.
  std::array<Total, 2> expired_at_round_{};
  /// `KeyTally::now` when the changes were last taken, unless some have gone unmarked since.
  std::optional<uint32_t> taken_at_;

  /// Outside fast memory, `weights_` holds whole records.
  GrowingBuffer<char> weights_;
  GrowingBuffer<char> state_{device_};
  GrowingBuffer<double> stamps_{device_};
  GrowingBuffer<uint32_t> seeds_{device_};
  GrowingBuffer<char> cache_records_{device_};
  GrowingBuffer<uint32_t> cache_slots_{device_};
  GrowingBuffer<CacheLine> cache_lines_{device_};

  GrowingBuffer<KeyEntry> entries_{device_};
  GrowingBuffer<uint32_t> passed_{device_};
  GrowingBuffer<uint32_t> free_slots_{device_};
  GrowingBuffer<int32_t> uses_{device_};
  GrowingBuffer<uint32_t> changed_rows_{device_};
  GrowingBuffer<uint64_t> released_{device_};
  Buffer<uint32_t> held_{device_};
  Buffer<uint8_t> counters_{device_};
  Buffer<uint32_t> changed_lines_{device_};
  Buffer<KeyEntry> moving_{device_};
  Buffer<Total> moving_count_{device_, 1};
};

}  // namespace tbe
