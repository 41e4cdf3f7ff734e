// Key tables, and streams of keys for them.
#pragma once

#include <numeric>

#include "tests/support/bags.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {

/// Gives the one table of `config` keys, and a limit unless `rows` is 0.
inline Config with_keys(Config config, int64_t rows) {
  config.tables[0].ids = Ids::kKey;
  config.tables[0].rows = rows;
  config.tables[0].count_memory = 4 << 20;
  return config;
}

inline IdList keys_from(int64_t first, int64_t count) {
  IdList keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

/// A step in which each key is a bag with the gradient 1. The ranks take the keys in turn.
inline void train_keys(Embeddings& embeddings, const IdList& keys) {
  BagList bags;
  for (size_t i = embeddings.rank(); i < keys.size(); i += embeddings.world_size())
    bags.push_back({keys[i]});
  take_step(embeddings, bags, 1);
}

}  // namespace tbe::test
