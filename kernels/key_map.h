// Where a key lives. Routers, indexes and counters know a key only by its hash.
#pragma once

#include <cstdint>

#include "base/random.h"

namespace tbe {

/// No two keys have the same hash. It depends on no seed, so any job can load any checkpoint.
TBE_INLINE uint64_t hash_of_key(int64_t key) { return random_bits(0, key); }
TBE_INLINE int64_t key_of_hash(uint64_t hash) { return static_cast<int64_t>(counter_of(hash)); }

/// A hash's *prefix* is this many of its highest bits.
constexpr int kPrefixBits = 16;
constexpr uint32_t kPrefixes = 1 << kPrefixBits;

TBE_INLINE uint32_t prefix_of(uint64_t hash) {
  return static_cast<uint32_t>(hash >> (64 - kPrefixBits));
}

/// The hashes whose prefixes lie from `begin` up to `end`.
struct HashRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  TBE_INLINE bool empty() const { return begin >= end; }
  TBE_INLINE uint32_t size() const { return end - begin; }
  TBE_INLINE bool holds(uint64_t hash) const { return prefix_of(hash) - begin < size(); }
  TBE_INLINE uint64_t first() const { return uint64_t{begin} << (64 - kPrefixBits); }
  TBE_INLINE uint64_t last() const { return (uint64_t{end} << (64 - kPrefixBits)) - 1; }
};

/// A key table's hashes fall into 2^bits equal *partitions*. Each has its share of the table's
/// `rows` and evicts by itself. Only `rows` decides their number, and a shard holds whole ones, so
/// the keys that a table holds do not depend on the plan.
struct KeyMap {
  int32_t bits = 0;
  int32_t shards = 1;

  /// A partition of this size fills before its table is 90% full with a chance below 1e-10.
  static constexpr int64_t kLeastPartitionRows = 4096;

  static KeyMap of(int64_t rows, int32_t shards = 1) {
    int32_t bits = kPrefixBits;
    while (rows > 0 && bits > 0 && rows >> bits < kLeastPartitionRows) --bits;
    return {bits, shards};
  }

  TBE_INLINE uint32_t partitions() const { return 1U << bits; }
  TBE_INLINE uint32_t partition_of(uint64_t hash) const { return prefix_of(hash) >> spare_bits(); }
  TBE_INLINE HashRange range_of_partitions(uint32_t begin, uint32_t end) const {
    return {begin << spare_bits(), end << spare_bits()};
  }
  /// A partition's share of the table's rows.
  TBE_INLINE int64_t capacity_of(uint32_t partition, int64_t rows) const {
    return (rows + partition) >> bits;
  }

  TBE_INLINE int32_t shard_of(uint64_t hash) const {
    return static_cast<int32_t>(uint64_t{partition_of(hash)} * shards >> bits);
  }
  TBE_INLINE uint32_t first_partition(int32_t shard) const {
    return static_cast<uint32_t>(((int64_t{shard} << bits) + shards - 1) / shards);
  }
  /// It is empty for some shards if there are more of those than partitions.
  TBE_INLINE HashRange range_of(int32_t shard) const {
    return range_of_partitions(first_partition(shard), first_partition(shard + 1));
  }

 private:
  TBE_INLINE int32_t spare_bits() const { return kPrefixBits - bits; }
};

}  // namespace tbe
