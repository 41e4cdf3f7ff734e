// A key table as a checkpoint holds it. Each shard lists its keys in ascending order, with no trace
// of their slots, so the same keys and rows always give the same bytes.
#pragma once

#include "runtime/step/delta.h"

namespace tbe {

/// Collective. Adds the table's arrays to the snapshot, and gives `stored` its keys. With a delta,
/// they are patches.
void add_key_table(Engine& engine, size_t table, const std::optional<TableDelta>& delta,
                   StoredTable& stored, Snapshot& snapshot);

/// Throws ConfigError, or PlanError, unless the job's key tables have room for the stored keys.
void check_room_for_keys(Engine& engine, const Manifest& manifest);

/// Collective. Each rank reads the stored shards that may have keys of its own.
void read_key_tables(Engine& engine, const Checkpoint& checkpoint, bool stores);

}  // namespace tbe
