#include "sharding/plan.h"

#include <set>

namespace tbe {

TablePlan TablePlan::in_turn(int64_t rows, int64_t columns, Sharding sharding, int shards,
                             int first_rank, int world) {
  TablePlan plan{rows, columns, std::vector<int>(shards), shards > 1 ? sharding : Sharding::kTable};
  for (int s = 0; s < shards; ++s)
    plan.ranks[s] = first_rank + s - (first_rank + s < world ? 0 : world);
  return plan;
}

TablePlan TablePlan::of_part(int its_bands, int its_shared) const {
  const Sharding kind = is_sliced() && its_bands == 0 ? Sharding::kReplicated : sharding;
  return {rows, its_bands * columns + its_shared, ranks, kind, its_bands, its_shared};
}

bool TablePlan::is_possible(int world) const {
  const std::set distinct(ranks.begin(), ranks.end());
  if (ranks.empty() || distinct.size() < ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= world)
    return false;
  const ColumnMap map = column_map();
  return sharding != Sharding::kAuto && (sharding == Sharding::kTable) == (ranks.size() == 1) &&
         map.columns >= 0 && int64_t{map.columns} * bands + shared == columns &&
         (!is_sliced() || map.columns >= map.slices);
}

ShardPlan TablePlan::shard(int index) const {
  const int slice = is_sliced() ? index : 0;
  return {index,
          row_map().rows_of(index - slice, rows),
          {column_map().first_of(slice), column_map().width_of(slice)}};
}

std::optional<ShardPlan> TablePlan::shard_on(int rank) const {
  const auto found = std::ranges::find(ranks, rank);
  if (found == ranks.end()) return std::nullopt;
  return shard(is_replicated() ? 0 : static_cast<int>(found - ranks.begin()));
}

std::vector<ColumnRun> TablePlan::columns_into(int index, const TablePlan& other,
                                               int other_index) const {
  if (!is_sliced() && !other.is_sliced()) return {{0, 0, columns}};
  // A plan that is not sliced need not know the bands.
  const TablePlan& banded = is_sliced() ? *this : other;
  const Slice band{0, banded.column_map().columns};
  const Slice from = is_sliced() ? shard(index).columns : band;
  const Slice to = other.is_sliced() ? other.shard(other_index).columns : band;
  const int64_t first = std::max(from.first, to.first);
  const int64_t count = std::min(from.first + from.count, to.first + to.count) - first;
  std::vector<ColumnRun> runs;
  for (int b = 0; b < banded.bands && count > 0; ++b)
    runs.push_back({b * from.count + first - from.first, b * to.count + first - to.first, count});
  // Every slice has the shared columns, so they go with the first of the other shard's columns.
  if (banded.shared > 0 && count > 0 && first == to.first)
    runs.push_back({banded.bands * from.count, banded.bands * to.count, banded.shared});
  return runs;
}

}  // namespace tbe
