// Which keys a key table holds, by the definition: one map, exact counts, and no shards.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "tbe/embeddings.h"

namespace tbe {

class KeyReference {
 public:
  explicit KeyReference(TableConfig table) : table_(std::move(table)) {}

  /// These two return the keys whose rows start afresh. An update takes each key's uses.
  std::set<int64_t> update(const std::map<int64_t, int64_t>& uses);
  std::set<int64_t> write(const std::set<int64_t>& keys);
  void erase(int64_t key) { held_.erase(key); }

  /// It has no counters.
  KeyHistory history() const;
  /// It counts no lookups.
  KeyCounts counts() const;

 private:
  struct Held {
    int64_t last_update = 0;
    int32_t updates = 0;
  };

  std::set<int64_t> give_rows(const std::set<int64_t>& touched, std::set<int64_t> newcomers);
  int partition_bits() const;

  TableConfig table_;
  std::map<int64_t, Held> held_;
  std::map<int64_t, int64_t> uses_without_row_;
  int64_t updates_ = 0;
  KeyCounts counts_;
};

}  // namespace tbe
