#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.h"
#include "base/text.h"
#include "config/hyperparameters.h"
#include "config/names.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/reshard.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

void expect_same(const std::string& what, const std::string& there, const std::string& here) {
  if (there != here)
    throw ConfigError(
        fmt::format("{} is {} in the checkpoint, and {} in this job", what, there, here));
}

const StoredTable& stored_table(const Manifest& manifest, const std::string& name) {
  const auto found = std::ranges::find(manifest.tables, name, &StoredTable::name);
  if (found == manifest.tables.end()) throw ConfigError("it has no table " + quote(name));
  return *found;
}

void check_tables(const Manifest& manifest, const Config& config) {
  const auto table_shape = [](const auto& table) {
    return fmt::format("{} of dim {} in {}", counted(table.rows, "row"), table.dim,
                       name_of(table.precision));
  };
  for (const TableConfig& table : config.tables) {
    expect_same("table " + quote(table.name), table_shape(stored_table(manifest, table.name)),
                table_shape(table));
  }
  for (const StoredTable& table : manifest.tables) {
    if (std::ranges::count(config.tables, table.name, &TableConfig::name) == 0)
      throw ConfigError(fmt::format("its table {} would be lost", quote(table.name)));
  }
  expect_same("optimizer.type", name_of(manifest.optimizer), name_of(config.optimizer.type));
  const auto mode = [](bool global) { return global ? "decouple_global" : "another"; };
  expect_same("optimizer.weight_decay_mode", mode(manifest.global_decay),
              mode(has_stamps(config.optimizer)));
}

void check_arrays(const Manifest& manifest, const std::vector<LiveArray>& arrays) {
  const auto shape = [](const StoredArray& array) {
    return fmt::format("{} by {} values of type {}", array.rows, array.columns,
                       name_of(array.type));
  };
  for (const LiveArray& array : arrays) {
    const int64_t index = manifest.find(array.shape.name);
    expect_same("the array " + quote(array.shape.name),
                index < 0 ? "missing" : shape(manifest.arrays[index]), shape(array.shape));
  }
}

void restore_counters(Step& step, const Manifest& manifest, bool as_new_job) {
  std::vector<Clock> clocks;
  for (const TableConfig& table : step.config().tables) {
    Clock& clock = clocks.emplace_back(stored_table(manifest, table.name).clock);
    if (as_new_job) clock.inherited = clock.step;
  }
  step.tables().clocks().write(clocks);
  SkipFlag skip_flag = as_new_job ? SkipFlag() : manifest.skip_flag;
  skip_flag.feature = std::min(skip_flag.feature, static_cast<int32_t>(step.feature_count() - 1));
  // A library's tables may each have sat out some updates. A trainer's steps count skipped ones
  // too.
  step.gradient_check().restore(manifest.trainer == "null" ? manifest.step : clocks.front().step,
                                skip_flag);
}

Checkpoint load_one(Step& step, const fs::path& path, const LoadOptions& options) {
  Context& context = step.context();
  Peers& peers = context.peers();
  std::vector<LiveArray> arrays = arrays_of(step);
  arrays.insert(arrays.end(), options.arrays.begin(), options.arrays.end());

  std::string text;
  peers.on_first_rank("load", [&] { text = read_manifest_text(path); });
  text = peers.broadcast(text);
  Checkpoint checkpoint{path, {}};
  peers.agree("load", [&] {
    expect_shared(path / kManifestName, step.config().runtime.timeout_seconds);
    checkpoint.manifest = parse_manifest(text, path);
    try {
      check_tables(checkpoint.manifest, step.config());
      options.check(checkpoint.manifest);
      check_arrays(checkpoint.manifest, arrays);
    } catch (const ConfigError& error) {
      throw ConfigError(fmt::format("the checkpoint {} does not fit: {}", printable(path.string()),
                                    error.what()));
    }
  });

  if (options.verifies_first) read_arrays(context, checkpoint, arrays, false);
  step.count_write();
  step.tables().flush(true);
  read_arrays(context, checkpoint, arrays, true);
  restore_counters(step, checkpoint.manifest, options.as_new_job);
  return checkpoint;
}

}  // namespace

Loaded load_checkpoint(Step& step, const fs::path& path, KnownCheckpoints& known,
                       const LoadOptions& options) {
  Peers& peers = step.context().peers();
  std::vector<fs::path> candidates;
  peers.on_first_rank("load", [&] { candidates = find_checkpoints(path); });
  Loaded loaded;
  for (size_t i = 0;; ++i) {
    // Hosts may mount the folder elsewhere.
    const std::string name =
        peers.broadcast(i < candidates.size() ? candidates[i].lexically_relative(path) : "");
    if (name.empty()) break;
    const fs::path candidate = name == "." ? path : path / name;
    try {
      loaded.checkpoint = load_one(step, candidate, options);
      peers.on_first_rank("load", [&] {
        known.note(candidate, loaded.checkpoint.manifest);
        for (const fs::path& damaged : loaded.damaged) known.note(damaged, Condition::kUnusable);
      });
      for (std::string& warning : loaded.warnings)
        warning += fmt::format("; took the checkpoint of step {} instead",
                               loaded.checkpoint.manifest.step);
      return loaded;
    } catch (const InputError& damage) {
      if (!damage.on_every_rank()) throw;
      loaded.damaged.push_back(candidate);
      loaded.warnings.emplace_back(damage.what());
    }
  }
  throw InputError(fmt::format("{} has no sound checkpoint: {}", quote(path.string()),
                               fmt::join(loaded.warnings, "; ")),
                   true);
}

}  // namespace tbe
