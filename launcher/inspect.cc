#include "launcher/commands.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "config/names.h"
#include "job/run_folder.h"
#include "job/saved_run.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/export.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

Json describe(const Manifest& manifest) {
  Json tables = Json::array();
  for (const StoredTable& table : manifest.tables) {
    const int64_t weights = manifest.find(table.array("weights"));
    tables.push_back({{"name", table.name},
                      {"rows", table.rows},
                      {"has_keys", table.has_keys()},
                      {"dim", table.dim},
                      {"precision", name_of(table.precision)},
                      {"optimizer", name_of(table.optimizer)},
                      {"shards", weights < 0 ? 0 : manifest.arrays[weights].plan.shard_count()}});
  }
  const Json trainer = Json::parse(manifest.trainer);
  return {{"step", manifest.step},
          {"time", manifest.time},
          {"ranks", manifest.ranks()},
          {"bytes", manifest.bytes()},
          {"new_bytes", manifest.bytes()},
          {"layers", manifest.layers.size() + 1},
          {"optimizer", name_of(manifest.optimizer)},
          {"samples", trainer.contains("samples") ? trainer["samples"] : Json()},
          {"changes", manifest.changes},
          {"tables", tables}};
}

std::string contents(const Json& checkpoint) {
  std::string text = fmt::format("\nstep {}", checkpoint["step"].dump());
  if (!checkpoint["samples"].is_null())
    text += fmt::format(", a dense model, {} samples", checkpoint["samples"].dump());
  for (const auto& [key, value] : checkpoint["changes"].items())
    text += fmt::format("\nset: {} = {}", printable(key), value.dump());
  constexpr const char* kLine = "\n{:>13}  {:>5}  {:<9}  {:<20}  {:>6}  {}";
  text += fmt::format(kLine, "rows", "dim", "precision", "optimizer", "shards", "table");
  for (const Json& table : checkpoint["tables"]) {
    text += fmt::format(kLine, table["rows"].dump() + (table["has_keys"] == true ? " keys" : ""),
                        table["dim"].dump(), table["precision"].get<std::string>(),
                        table["optimizer"].get<std::string>(), table["shards"].dump(),
                        printable(table["name"].get<std::string>()));
  }
  return text + "\n";
}

// The paths that an export must not replace: the checkpoints and, if they lie in a run, all its
// files and its data.
std::vector<fs::path> inputs_of_export(std::vector<fs::path> checkpoints) {
  const RunFolder run(fs::weakly_canonical(checkpoints.front()).parent_path().parent_path());
  if (run.holds_a_run()) std::ranges::move(run.protected_paths(), std::back_inserter(checkpoints));
  return checkpoints;
}

}  // namespace

int inspect(const fs::path& path, bool json) {
  Json all = Json::array();
  std::string latest;
  int status = 0;
  for (const fs::path& folder : find_checkpoints(path)) {
    Json entry = {{"path", folder.string()}, {"problem", nullptr}};
    std::string line;
    try {
      const Checkpoint checkpoint = open_checkpoint(folder);
      const Manifest& manifest = checkpoint.manifest;
      entry.update(describe(manifest));
      open_verified(checkpoint);
      int64_t all_bytes = 0;
      for (const Manifest& layer : checkpoint.layers) all_bytes += layer.bytes();
      entry["bytes"] = all_bytes;
      const std::string changes =
          manifest.layers.empty()
              ? ""
              : fmt::format(" in {} layers, {} of them new,", checkpoint.layers.size(),
                            format_bytes(static_cast<double>(manifest.bytes())));
      line =
          fmt::format("sound; {}{} from {}, saved {}", format_bytes(static_cast<double>(all_bytes)),
                      changes, counted(manifest.ranks(), "rank"), printable(manifest.time));
      if (latest.empty()) latest = contents(entry);
    } catch (const Error& error) {
      if (!fs::exists(folder)) continue;  // a running job has deleted it
      entry["problem"] = line = error.what();
      status = 1;
    }
    if (!json) say(fmt::format("{}: {}\n", printable(folder.string()), line));
    all.push_back(entry);
  }
  say(json ? Json{{"checkpoints", all}}.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
           : latest);
  return status;
}

void export_model(const fs::path& path, const fs::path& file, Precision precision, bool force) {
  const std::vector<fs::path> folders = checkpoints_to_use(path);
  OutputFile output(file, {"an earlier export", is_export, inputs_of_export(folders), force});
  for (const fs::path& folder : folders) {
    Checkpoint checkpoint;
    try {
      checkpoint = open_checkpoint(folder);
      export_tables(checkpoint, output, precision);
    } catch (const InputError& damage) {
      if (folder == folders.back()) throw;
      warn({fmt::format("{}; trying another checkpoint", damage.what())});
      continue;
    }
    output.commit();
    return tell_of_output(output,
                          fmt::format("wrote {} of step {} to {}\n",
                                      counted(std::ssize(checkpoint.manifest.tables), "table"),
                                      checkpoint.manifest.step, printable(file.string())));
  }
}

}  // namespace tbe
