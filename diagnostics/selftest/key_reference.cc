#include "diagnostics/selftest/key_reference.h"

#include <algorithm>
#include <tuple>

#include "base/random.h"

namespace tbe {

std::set<int64_t> KeyReference::update(const std::map<int64_t, int64_t>& uses) {
  ++updates_;
  std::set<int64_t> touched;
  std::set<int64_t> newcomers;
  for (const auto& [key, count] : uses) {
    if (held_.contains(key)) {
      touched.insert(key);
    } else {
      uses_without_row_[key] += count;
      if (uses_without_row_[key] >= table_.min_count) newcomers.insert(key);
    }
  }
  return give_rows(touched, std::move(newcomers));
}

std::set<int64_t> KeyReference::write(const std::set<int64_t>& keys) {
  std::set<int64_t> touched;
  std::set<int64_t> newcomers;
  for (const int64_t key : keys) (held_.contains(key) ? touched : newcomers).insert(key);
  return give_rows(touched, std::move(newcomers));
}

// There are as many partitions as leave each 4,096 rows, in a power of two up to 65,536.
int KeyReference::partition_bits() const {
  int bits = 0;
  while (bits < 16 && table_.rows >= int64_t{8192} << bits) ++bits;
  return bits;
}

std::set<int64_t> KeyReference::give_rows(const std::set<int64_t>& touched,
                                          std::set<int64_t> newcomers) {
  for (const int64_t key : touched) held_[key] = {updates_, held_[key].updates + 1};
  counts_.expired += static_cast<int64_t>(std::erase_if(held_, [&](const auto& each) {
    return table_.expire_steps > 0 && each.second.last_update <= updates_ - table_.expire_steps;
  }));

  struct Partition {
    int64_t keys = 0;
    /// Each list is in the order in which its keys go, and has the key last.
    std::set<std::tuple<int32_t, int64_t, uint64_t, int64_t>> evictable;
    std::set<std::pair<uint64_t, int64_t>, std::greater<>> droppable;
  };
  const int64_t count = int64_t{1} << partition_bits();
  std::map<int64_t, Partition> partitions;
  const auto add_to_partition = [&](int64_t key) -> Partition& {
    Partition& partition =
        partitions[static_cast<int64_t>(random_bits(0, key) >> 48) * count >> 16];
    ++partition.keys;
    return partition;
  };
  for (const auto& [key, held] : held_) {
    Partition& partition = add_to_partition(key);
    const int32_t often = table_.eviction == Eviction::kLfu ? held.updates : 0;
    if (!touched.contains(key))
      partition.evictable.emplace(often, held.last_update, random_bits(0, key), key);
  }
  for (const int64_t key : newcomers)
    add_to_partition(key).droppable.emplace(random_bits(0, key), key);

  for (auto& [number, partition] : partitions) {
    const int64_t room = table_.rows / count + (number >= count - table_.rows % count ? 1 : 0);
    if (table_.rows == 0 || partition.keys <= room) continue;
    const int64_t left = std::min(room, partition.keys - room / 16);
    for (auto next = partition.evictable.begin();
         partition.keys > left && next != partition.evictable.end(); ++next) {
      held_.erase(std::get<3>(*next));
      --partition.keys;
      ++counts_.evicted;
    }
    for (auto next = partition.droppable.begin();
         partition.keys > room && next != partition.droppable.end(); ++next) {
      newcomers.erase(next->second);
      --partition.keys;
      ++counts_.dropped;
    }
  }
  for (const int64_t key : newcomers) held_[key] = {updates_, 1};
  counts_.made += std::ssize(newcomers);
  return newcomers;
}

KeyHistory KeyReference::history() const {
  KeyHistory history;
  for (const auto& [key, held] : held_) {
    history.keys.push_back(key);
    history.ages.push_back(static_cast<int32_t>(updates_ - held.last_update));
    history.uses.push_back(table_.eviction == Eviction::kLfu ? held.updates : 1);
  }
  return history;
}

KeyCounts KeyReference::counts() const {
  KeyCounts counts = counts_;
  counts.held = std::ssize(held_);
  return counts;
}

}  // namespace tbe
