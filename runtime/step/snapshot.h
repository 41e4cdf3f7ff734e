// The engine's state as a checkpoint holds it.
#pragma once

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/step/engine.h"

namespace tbe {

/// A table's rows as they lie outside the caches, with no padding.
std::vector<LiveArray> row_arrays(Engine& engine, size_t table);

/// Collective. Writes the caches back and describes the tables. The caller may add arrays and facts
/// of its own. The snapshot is `suspect` if the last update was skipped.
Snapshot snapshot_of(Engine& engine);
/// The same with `more` arrays, for a save. If the engine's last one became `parent` and what has
/// changed since fits in its room, the tables are patches.
Snapshot take_snapshot(Engine& engine, Parent parent, const std::vector<LiveArray>& more = {});

/// Collective. Loads the tables together with the arrays of `options`, and leaves the manifest's
/// `changes` to the caller. A new job takes only the tables whose names match. Its step count goes
/// on, for Adam, while schedules and the count of skips begin anew.
Loaded restore(Engine& engine, const std::filesystem::path& path, KnownCheckpoints& known,
               const LoadOptions& options, bool as_new_job = false);

}  // namespace tbe
