#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.h"
#include "base/text.h"
#include "config/names.h"
#include "runtime/checkpoint/chain.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/reshard.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

void check_arrays(const Manifest& manifest, const std::vector<LiveArray>& arrays) {
  const auto shape = [](const StoredArray& array) {
    return fmt::format("{} by {} values of type {}", array.plan.rows, array.plan.columns,
                       name_of(array.type));
  };
  for (const LiveArray& array : arrays) {
    const int64_t index = manifest.find(array.shape.name);
    expect_same("the array " + quote(array.shape.name),
                index < 0 || !manifest.arrays[index].shard_rows.empty()
                    ? "missing"
                    : shape(manifest.arrays[index]),
                shape(array.shape));
    const TablePlan& there = manifest.arrays[index].plan;
    const TablePlan& here = array.shape.plan;
    if (there.is_sliced() && (there.bands != here.bands || there.shared != here.shared))
      throw ConfigError(
          fmt::format("the array {} is sliced in another way", quote(array.shape.name)));
  }
}

Checkpoint load_one(Context& context, const fs::path& path, const LoadOptions& options) {
  Peers& peers = context.peers();
  std::vector<LiveArray> arrays = options.arrays;

  std::string text;
  peers.on_first_rank("load", [&] { text = read_manifest_text(path); });
  text = peers.broadcast(text);
  Checkpoint checkpoint;
  peers.agree("load", [&] {
    expect_shared(path / kManifestName, context.exchange().timeout_seconds());
    checkpoint = open_checkpoint(path, parse_manifest(text, path));
    try {
      options.check(checkpoint.manifest);
      if (options.takes_what_matches)
        std::erase_if(arrays, [&](const LiveArray& array) {
          return checkpoint.manifest.find(array.shape.name) < 0;
        });
      check_arrays(checkpoint.manifest, arrays);
    } catch (const ConfigError& error) {
      throw ConfigError(fmt::format("the checkpoint {} does not fit: {}", printable(path.string()),
                                    error.what()));
    }
  });

  const auto read = [&](bool stores) {
    read_arrays(context, checkpoint, arrays, stores);
    options.read_more(checkpoint, stores);
  };
  if (options.verifies_first) read(false);
  options.before_writing();
  read(true);
  return checkpoint;
}

}  // namespace

void expect_same(const std::string& what, const std::string& there, const std::string& here,
                 const char* advice) {
  if (there != here)
    throw ConfigError(
        fmt::format("{} is {} in the checkpoint, and {} in this job{}", what, there, here, advice));
}

Loaded load_checkpoint(Context& context, const fs::path& path, KnownCheckpoints& known,
                       const LoadOptions& options) {
  Peers& peers = context.peers();
  std::vector<fs::path> candidates;
  peers.on_first_rank("load", [&] { candidates = options.find(path); });
  Loaded loaded;
  for (size_t i = 0;; ++i) {
    // Hosts may mount the folder elsewhere.
    const std::string name =
        peers.broadcast(i < candidates.size() ? candidates[i].lexically_relative(path) : "");
    if (name.empty()) break;
    const fs::path candidate = name == "." ? path : path / name;
    try {
      loaded.checkpoint = load_one(context, candidate, options);
      peers.on_first_rank("load", [&] {
        known.note(candidate, Soundness::of(loaded.checkpoint.manifest));
        for (const fs::path& damaged : loaded.damaged) known.note(damaged, {});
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
