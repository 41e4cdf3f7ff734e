#include "runtime/tables/key_access.h"

#include <algorithm>

#include "runtime/comm/packing.h"

namespace tbe {
namespace {

struct KeyRecord {
  int64_t key;
  int32_t age;
  int32_t uses;
};

std::vector<KeyRecord> records_of(const KeyShard* shard) {
  if (shard == nullptr) return {};
  const std::vector<int32_t> uses = shard->uses();
  std::vector<KeyRecord> records;
  for (const HeldKey& held : shard->keys())
    records.push_back({held.key, held.age, uses.empty() ? 1 : uses[held.slot]});
  return records;
}

// Each rank's are in order.
std::vector<KeyRecord> gather_records(Peers& peers, const KeyShard* own) {
  std::vector<KeyRecord> all;
  for (const std::string& part : peers.gather(pack<KeyRecord>(records_of(own))))
    std::ranges::copy(unpack<KeyRecord>(part), std::back_inserter(all));
  if (!std::ranges::is_sorted(all, {}, &KeyRecord::key))
    std::ranges::stable_sort(all, {}, &KeyRecord::key);
  return all;
}

}  // namespace

std::vector<int64_t> KeyAccess::keys() {
  const std::vector<KeyRecord> records = gather_records(peers_, own_);
  std::vector<int64_t> keys(records.size());
  std::ranges::transform(records, keys.begin(), &KeyRecord::key);
  return keys;
}

KeyHistory KeyAccess::history() {
  KeyHistory history;
  for (const KeyRecord& record : gather_records(peers_, own_)) {
    history.keys.push_back(record.key);
    history.ages.push_back(record.age);
    history.uses.push_back(record.uses);
  }
  const std::vector parts = peers_.gather(own_ == nullptr ? "" : pack<uint8_t>(own_->counters()));
  for (const int rank : keys_.ranks(table_))
    history.counters.insert(history.counters.end(), parts[rank].begin(), parts[rank].end());
  return history;
}

KeyCounts KeyAccess::counts() {
  const KeyTally own = keys_.exact_tally(table_);
  KeyCounts all;
  for (const std::string& part : peers_.gather(pack<KeyTally>({&own, 1}))) {
    const KeyTally tally = unpack<KeyTally>(part).front();
    all.held += tally.held();
    for (const auto& [sum, count] : {std::pair(&all.made, tally.made),
                                     {&all.evicted, tally.evicted},
                                     {&all.expired, tally.expired},
                                     {&all.dropped, tally.dropped},
                                     {&all.lookups, tally.lookups},
                                     {&all.missed, tally.missed}})
      *sum += static_cast<int64_t>(count);
  }
  return all;
}

void KeyAccess::set_history(const KeyHistory& history) {
  KeyHistory own;
  for (size_t i = 0; i < history.keys.size(); ++i) {
    if (!is_own(history.keys[i])) continue;
    own.keys.push_back(history.keys[i]);
    if (!history.ages.empty()) own.ages.push_back(history.ages[i]);
    if (!history.uses.empty()) own.uses.push_back(history.uses[i]);
  }
  peers_.agree("set_keys", [&] { keys_.check_room({{table_, std::ssize(own.keys)}}); });
  if (own_ == nullptr) return;
  std::vector<int64_t> others;
  for (const HeldKey& held : own_->keys()) {
    if (!std::ranges::binary_search(own.keys, held.key)) others.push_back(held.key);
  }
  keys_.erase(table_, others);
  keys_.slots_for_load(table_, own.keys, own.ages, own.uses);
  if (history.counters.empty()) return;
  own_->clear_counters();
  own_->raise_counters(std::ssize(history.counters), 0, history.counters);
}

void KeyAccess::erase(std::span<const int64_t> keys) {
  const KeyMap map = keys_.map(table_);
  std::vector<std::string> parts(peers_.size());
  for (const int64_t& key : keys)
    append(parts[keys_.ranks(table_)[map.shard_of(hash_of_key(key))]], &key, 1);
  std::vector<int64_t> own;
  for (const std::string& part : peers_.exchange(std::move(parts)))
    std::ranges::copy(unpack<int64_t>(part), std::back_inserter(own));
  std::ranges::sort(own);
  own.erase(std::ranges::unique(own).begin(), own.end());
  keys_.erase(table_, own);
}

}  // namespace tbe
