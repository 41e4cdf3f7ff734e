#include "runtime/step/delta.h"

#include <numeric>

#include "runtime/comm/packing.h"

namespace tbe {
namespace {

// What the ranks tell each other of each table.
struct DeltaSizes {
  int64_t is_whole = 0;
  int64_t changed = 0;
  int64_t left = 0;
  int64_t counter_lines = 0;
  int64_t held = 0;
  int64_t aged = 0;
};

DeltaSizes take_own(Engine& engine, size_t table, bool wanted, TableDelta& delta) {
  if (!engine.config().tables[table].has_keys()) {
    std::optional rows = engine.tables().take_changed_rows(table);
    if (!rows || !wanted) return {.is_whole = 1};
    delta.rows = std::make_shared<std::vector<uint32_t>>(std::move(*rows));
    return {.changed = std::ssize(*delta.rows)};
  }
  KeyShard* shard = engine.keys().shard(table);
  engine.keys().exact_tally(table);
  std::optional keys = shard == nullptr ? KeyChanges() : shard->take_changes(wanted);
  if (!keys || !wanted) return {.is_whole = 1};
  const KeyChanges& own = *(delta.keys = std::make_shared<KeyChanges>(std::move(*keys)));
  return {
      0,       std::ssize(own.keys), std::ssize(own.left), std::ssize(own.counter_lines), own.held,
      own.aged};
}

}  // namespace

std::vector<std::optional<TableDelta>> take_deltas(Engine& engine, bool wanted) {
  std::vector<TableDelta> all(engine.config().tables.size());
  std::vector<DeltaSizes> own(all.size());
  for (size_t t = 0; t < all.size(); ++t) own[t] = take_own(engine, t, wanted, all[t]);
  std::vector<std::optional<TableDelta>> deltas(all.size());
  if (!wanted) return deltas;

  std::vector<std::vector<DeltaSizes>> by_rank;
  for (const std::string& part : engine.context().peers().gather(pack<DeltaSizes>(own)))
    by_rank.push_back(unpack<DeltaSizes>(part));
  for (size_t t = 0; t < all.size(); ++t) {
    const TablePlan& plan = engine.plan().tables[t];
    TableDelta& delta = all[t];
    bool is_whole = false;
    for (int shard = 0; shard < plan.shard_count(); ++shard) {
      const DeltaSizes& sizes = by_rank[plan.owner_of(shard)][t];
      is_whole = is_whole || sizes.is_whole != 0;
      delta.changed.push_back(sizes.changed);
      delta.left.push_back(sizes.left);
      delta.counter_lines.push_back(sizes.counter_lines);
      delta.held.push_back(sizes.held);
      delta.aged = std::max(delta.aged, static_cast<int32_t>(sizes.aged));
    }
    if (!is_whole) deltas[t] = std::move(delta);
  }
  return deltas;
}

LiveArray list_array(std::string name, Dtype type, std::vector<int> ranks,
                     std::vector<int64_t> shard_rows, std::string own) {
  ranks.resize(shard_rows.size());
  const Sharding sharding = ranks.size() > 1 ? Sharding::kRow : Sharding::kTable;
  const TablePlan plan{std::reduce(shard_rows.begin(), shard_rows.end()), 1, std::move(ranks),
                       sharding};
  const auto bytes = std::make_shared<const std::string>(std::move(own));
  return {.shape = {std::move(name), type, plan, 0, std::move(shard_rows)},
          .fetch = [=](RowMover& /*mover*/, Slice rows) {
            return std::span(*bytes).subspan(rows.first * size_of(type),
                                             rows.count * size_of(type));
          }};
}

LiveArray patch_of(const LiveArray& array, int rank, std::string changed,
                   std::shared_ptr<const std::vector<uint32_t>> rows) {
  const std::optional<ShardPlan> own = array.shape.plan.shard_on(rank);
  const int64_t width = own ? array.shape.row_bytes(own->index) : 0;
  LiveArray patch{
      .shape = array.shape,
      .fetch = [data = array.data, stride = array.stride, width, rows = std::move(rows)](
                   RowMover& mover, Slice some) {
        return mover.fetch({data, stride, width, some.count, rows->data() + some.first});
      }};
  patch.shape.patch = {std::move(changed)};
  return patch;
}

}  // namespace tbe
