// What has changed in the tables since the last snapshot, and the arrays that list it.
#pragma once

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/step/engine.h"

namespace tbe {

struct TableDelta {
  /// This rank's part. A table has either rows or keys.
  std::shared_ptr<const std::vector<uint32_t>> rows;
  std::shared_ptr<const KeyChanges> keys;

  /// By shard, or by slice: the rows or keys that have changed, and then the sizes of the other
  /// parts of KeyChanges.
  std::vector<int64_t> changed{};
  std::vector<int64_t> left{};
  std::vector<int64_t> counter_lines{};
  std::vector<int64_t> held{};
  int32_t aged = 0;
};

/// Collective. Gives the delta of each table that is worth patching, if deltas are `wanted`. The
/// next ones count from now.
std::vector<std::optional<TableDelta>> take_deltas(Engine& engine, bool wanted);

/// An array of one column, whose shards on these ranks have so many rows. `own` is this rank's.
LiveArray list_array(std::string name, Dtype type, std::vector<int> ranks,
                     std::vector<int64_t> shard_rows, std::string own);

/// Makes an array a patch of these rows, which the array named `changed` lists.
LiveArray patch_of(const LiveArray& array, int rank, std::string changed,
                   std::shared_ptr<const std::vector<uint32_t>> rows);

}  // namespace tbe
