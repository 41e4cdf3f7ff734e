// The keys of a whole key table, wherever they live.
#pragma once

#include <span>
#include <vector>

#include "runtime/tables/key_store.h"

namespace tbe {

/// Its calls are collective, take host memory, and trust their arguments.
class KeyAccess {
 public:
  KeyAccess(Peers& peers, KeyStore& keys, size_t table)
      : peers_(peers), keys_(keys), table_(table), own_(keys.shard(table)) {}

  /// Each rank gets all, in order.
  std::vector<int64_t> keys();
  KeyHistory history();
  KeyCounts counts();
  /// All ranks give the same. Throws PlanError on all ranks, before any change, if there is no
  /// room.
  void set_history(const KeyHistory& history);
  /// Each rank may name other keys.
  void erase(std::span<const int64_t> keys);

 private:
  bool is_own(int64_t key) const {
    return own_ != nullptr && own_->range().holds(hash_of_key(key));
  }

  Peers& peers_;
  KeyStore& keys_;
  size_t table_;
  KeyShard* own_;
};

}  // namespace tbe
