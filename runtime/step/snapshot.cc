#include "runtime/step/snapshot.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/names.h"
#include "optim/rule_shape.h"
#include "runtime/comm/packing.h"
#include "runtime/step/key_snapshot.h"

namespace tbe {
namespace {

// Those of key tables are read and written by their keys.
std::vector<LiveArray> arrays_by_row_number(Engine& engine) {
  std::vector<LiveArray> arrays;
  for (size_t t = 0; t < engine.config().tables.size(); ++t) {
    if (!engine.config().tables[t].has_keys())
      std::ranges::move(row_arrays(engine, t), std::back_inserter(arrays));
  }
  return arrays;
}

void check_tables(const Manifest& manifest, const Config& config, bool as_new_job) {
  const auto table_shape = [](const auto& table) {
    return fmt::format("{} of dim {} in {}", table.has_keys() ? "keys" : counted(table.rows, "row"),
                       table.dim, name_of(table.precision));
  };
  const char* const advice = as_new_job ? kFreshTableAdvice : "";
  for (const TableConfig& table : config.tables) {
    const StoredTable* stored = manifest.table(table.name);
    if (stored == nullptr && !as_new_job) throw ConfigError("it has no table " + quote(table.name));
    if (stored != nullptr)
      expect_same("table " + quote(table.name), table_shape(*stored), table_shape(table), advice);
  }
  for (const StoredTable& table : manifest.tables) {
    if (!as_new_job && std::ranges::count(config.tables, table.name, &TableConfig::name) == 0)
      throw ConfigError(fmt::format("its table {} would be lost", quote(table.name)));
  }
  for (const TableConfig& table : config.tables) {
    const StoredTable* stored = manifest.table(table.name);
    if (stored == nullptr) continue;
    expect_same(table.optimizer_type || stored->optimizer != manifest.optimizer
                    ? "the optimizer of table " + quote(table.name)
                    : "optimizer.type",
                name_of(stored->optimizer), name_of(optimizer_of(config.optimizer, table).type),
                advice);
  }
  const auto mode = [](bool global) { return global ? "decouple_global" : "another"; };
  expect_same("optimizer.weight_decay_mode", mode(manifest.global_decay),
              mode(has_stamps(config.optimizer)));
}

void restore_counters(Engine& engine, const Manifest& manifest, bool as_new_job) {
  std::vector<Clock> clocks;
  for (const TableConfig& table : engine.config().tables) {
    const StoredTable* stored = manifest.table(table.name);
    Clock& clock = clocks.emplace_back(
        stored != nullptr ? stored->clock : Clock{manifest.tables.front().clock.step, 0, {}, {}});
    if (as_new_job) clock.inherited = clock.step;
  }
  engine.tables().clocks().write(clocks);
  SkipFlag skip_flag = as_new_job ? SkipFlag() : manifest.skip_flag;
  skip_flag.feature = std::min(skip_flag.feature, engine.layout().lanes().feature_count - 1);
  // A library's tables may each have sat out some updates. A trainer's steps count skipped ones
  // too.
  engine.gradient_check().restore(manifest.trainer == "null" ? manifest.step : clocks.front().step,
                                  skip_flag);
}

void add_table(Engine& engine, size_t table, const std::optional<TableDelta>& delta,
               const StoredTable& stored, Snapshot& snapshot) {
  const std::string changed = stored.array("changed");
  for (const LiveArray& array : row_arrays(engine, table))
    snapshot.arrays.push_back(delta ? patch_of(array, engine.context().rank(), changed, delta->rows)
                                    : array);
  if (!delta) return;
  // A replica that saves nothing has no list.
  snapshot.arrays.push_back(list_array(changed, Dtype::kU32, engine.plan().tables[table].ranks,
                                       delta->changed,
                                       delta->rows ? pack<uint32_t>(*delta->rows) : ""));
}

Snapshot describe_tables(Engine& engine, const std::vector<std::optional<TableDelta>>& deltas) {
  engine.tables().flush(false);
  const Config& config = engine.config();
  const std::vector<Clock> clocks = engine.tables().clocks().read();
  const SkipFlag skip_flag = engine.gradient_check().read_skip_flag();
  Snapshot snapshot{{.step = engine.gradient_check().updates(),
                     .time = utc_now(),
                     .optimizer = config.optimizer.type,
                     .global_decay = has_stamps(config.optimizer),
                     .suspect = skip_flag.in_a_row > 0,
                     .skip_flag = skip_flag},
                    {}};
  for (size_t t = 0; t < clocks.size(); ++t) {
    const TableConfig& table = config.tables[t];
    StoredTable stored{table.name,      table.rows, table.dim,
                       table.precision, clocks[t],  engine.tables().shard(t).optimizer};
    table.has_keys() ? add_key_table(engine, t, deltas[t], stored, snapshot)
                     : add_table(engine, t, deltas[t], stored, snapshot);
    snapshot.manifest.tables.push_back(stored);
  }
  return snapshot;
}

}  // namespace

std::vector<LiveArray> row_arrays(Engine& engine, size_t table) {
  constexpr std::array kWeightTypes = {Dtype::kF32, Dtype::kF16, Dtype::kBf16, Dtype::kU8};
  const Shard& shard = engine.tables().shard(table);
  const RowLayout& layout = shard.layout;
  std::vector<LiveArray> arrays;
  const auto add = [&](const char* part, Dtype type, int bands, int shared, int64_t offset,
                       int64_t stride) {
    if (bands + shared == 0) return;
    arrays.push_back({{StoredTable{engine.config().tables[table].name}.array(part), type,
                       engine.plan().tables[table].of_part(bands, shared)},
                      shard.rows > 0 ? shard.memory + offset : nullptr,
                      stride});
  };
  const bool int8 = shard.precision == Precision::kInt8;
  const RuleShape rule = rule_shape(shard.optimizer);
  add("weights", kWeightTypes.at(static_cast<size_t>(shard.precision)), 1, 0,
      int8 ? sizeof(QuantParams) : 0, layout.weights_stride);
  add("levels", Dtype::kF32, 0, int8 ? 2 : 0, 0, layout.weights_stride);
  add("state", Dtype::kF32, rule.element_states, rule.row_states, layout.state_offset,
      layout.state_stride);
  add("stamps", Dtype::kF64, 0, shard.stamped() ? 1 : 0, layout.stamp_offset, layout.stamp_stride);
  return arrays;
}

Snapshot snapshot_of(Engine& engine) {
  return describe_tables(engine,
                         std::vector<std::optional<TableDelta>>(engine.config().tables.size()));
}

Snapshot take_snapshot(Engine& engine, Parent parent, const std::vector<LiveArray>& more) {
  const auto begun = std::chrono::steady_clock::now();
  const bool follows = parent.serial == engine.count_snapshot();
  const std::vector deltas = take_deltas(engine, follows);
  Snapshot snapshot = describe_tables(engine, deltas);
  std::ranges::copy(more, std::back_inserter(snapshot.arrays));
  if (snapshot.bytes() > parent.room &&
      std::ranges::any_of(deltas, &std::optional<TableDelta>::has_value)) {
    snapshot = snapshot_of(engine);
    std::ranges::copy(more, std::back_inserter(snapshot.arrays));
  }
  snapshot.begun = begun;
  snapshot.serial = engine.snapshots();
  return snapshot;
}

Loaded restore(Engine& engine, const std::filesystem::path& path, KnownCheckpoints& known,
               const LoadOptions& options, bool as_new_job) {
  LoadOptions all = options;
  std::ranges::move(arrays_by_row_number(engine), std::back_inserter(all.arrays));
  all.takes_what_matches = as_new_job;
  all.check = [&](const Manifest& manifest) {
    check_tables(manifest, engine.config(), as_new_job);
    options.check(manifest);
    check_room_for_keys(engine, manifest);
  };
  all.before_writing = [&] {
    engine.count_write();
    engine.count_snapshot();
    engine.tables().flush(true);
  };
  all.read_more = [&](const Checkpoint& checkpoint, bool stores) {
    read_key_tables(engine, checkpoint, stores);
    options.read_more(checkpoint, stores);
  };
  Loaded loaded = load_checkpoint(engine.context(), path, known, all);
  restore_counters(engine, loaded.checkpoint.manifest, as_new_job);
  return loaded;
}

}  // namespace tbe
