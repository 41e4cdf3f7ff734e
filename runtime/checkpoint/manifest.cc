#include "runtime/checkpoint/manifest.h"

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/files.h"
#include "base/text.h"
#include "config/names.h"
#include "kernels/key_map.h"
#include "runtime/checkpoint/checkpoint.h"
#include "tbe/error.h"

namespace tbe {
namespace {

using Json = nlohmann::ordered_json;

// The manifest's own checksum is its first, and is taken with these digits in its place.
constexpr std::string_view kChecksumKey = R"("checksum": ")";
constexpr std::string_view kNoChecksum = "0000000000000000";

std::string hex(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

Json to_json(const StoredTable& table) {
  const Clock& clock = table.clock;
  Json json = {{"name", table.name},
               {"rows", table.rows},
               {"dim", table.dim},
               {"precision", name_of(table.precision)},
               {"optimizer", name_of(table.optimizer)},
               {"updates", clock.step},
               {"inherited_updates", clock.inherited},
               {"decay_clock", clock.decay.now},
               {"decay_lower_bound", clock.decay.lower_bound},
               {"decay_untouched", !clock.decay.forgives}};
  if (table.key_bits) json["key_bits"] = *table.key_bits;
  return json;
}

// Most arrays lie on consecutive ranks, and lists of those would make up most of a large manifest.
Json to_json(const StoredArray& array, int world) {
  const TablePlan& plan = array.plan;
  Json json = {{"name", array.name},
               {"dtype", name_of(array.type)},
               {"rows", plan.rows},
               {"columns", plan.columns},
               {"shards", plan.shard_count()},
               {"first_rank", plan.owner_of(0)},
               {"chunk_rows", array.chunk_rows}};
  if (plan.ranks !=
      TablePlan::in_turn(1, 1, plan.sharding, plan.shard_count(), plan.owner_of(0), world).ranks)
    json["ranks"] = plan.ranks;
  if (!array.shard_rows.empty()) json["shard_rows"] = array.shard_rows;
  if (plan.is_sliced()) json["slices"] = {{"bands", plan.bands}, {"shared", plan.shared}};
  if (const std::optional<Patch>& patch = array.patch) {
    Json& entry = json["patch"] = {{"changed", patch->changed}};
    if (patch->has_keys()) entry.update({{"keys", patch->keys}, {"left", patch->left}});
    if (patch->aged > 0) entry["aged"] = patch->aged;
  }
  return json;
}

Json to_json(uint64_t checksum) { return hex(checksum); }

Json to_json(const StoredFile& file) {
  return {{"bytes", file.bytes}, {"checksum", hex(file.checksum)}};
}

template <class T>
Json to_json(const std::vector<T>& items, const auto&... others) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(to_json(item, others...));
  return list;
}

// A checksum rules out accidents. These rule out the rest.

int64_t number(const Json& object, const char* key, int64_t least = 0,
               int64_t most = int64_t{1} << 62) {
  const Json& value = object.at(key);
  if (value.is_number_integer() && value >= least && value <= most) return value;
  throw std::out_of_range(fmt::format("{} cannot be {}", key, value.dump()));
}

int32_t small_number(const Json& object, const char* key, int64_t least = 0,
                     int64_t most = INT32_MAX) {
  return static_cast<int32_t>(number(object, key, least, most));
}

uint64_t checksum_in(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

template <class Enum>
Enum named(const Json& object, const char* key) {
  const std::optional<Enum> value = parse_name<Enum>(object.at(key).get<std::string>());
  if (value) return *value;
  throw ConfigError(fmt::format("this version of tbe knows no {} {}", key, object.at(key).dump()));
}

StoredTable table_of(const Json& json, OptimizerType usual) {
  const bool has_keys = json.contains("key_bits");
  StoredTable table{json.at("name"), number(json, "rows", has_keys ? 0 : 1, int64_t{1} << 44),
                    number(json, "dim", 1, 1 << 16), named<Precision>(json, "precision")};
  table.optimizer = json.contains("optimizer") ? named<OptimizerType>(json, "optimizer") : usual;
  if (has_keys) table.key_bits = small_number(json, "key_bits", 0, kPrefixBits);
  table.clock.step = number(json, "updates");
  table.clock.inherited = number(json, "inherited_updates", 0, table.clock.step);
  table.clock.decay = {.now = json.at("decay_clock"),
                       .lower_bound = json.at("decay_lower_bound"),
                       .forgives = !json.at("decay_untouched").get<bool>()};
  return table;
}

bool shard_rows_fit(const StoredArray& array) {
  int64_t left = array.plan.rows;
  for (const int64_t rows : array.shard_rows) {
    if (rows < 0 || rows > left) return false;
    left -= rows;
  }
  return array.shard_rows.empty() ||
         (left == 0 && std::ssize(array.shard_rows) == array.plan.shard_count() &&
          !array.plan.is_sliced());
}

StoredArray array_of(const Json& json, int ranks) {
  constexpr int64_t kMaxChunkBytes = 64 << 20;
  StoredArray array{json.at("name"), named<Dtype>(json, "dtype")};
  array.plan.columns = number(json, "columns", 1, kMaxChunkBytes / size_of(array.type));
  array.shard_rows = json.value("shard_rows", array.shard_rows);
  array.plan.rows = number(json, "rows", array.shard_rows.empty() ? 1 : 0,
                           (int64_t{1} << 50) / array.row_bytes());
  const bool sliced = json.contains("slices");
  array.plan = TablePlan::in_turn(array.plan.rows, array.plan.columns,
                                  sliced ? Sharding::kColumn : Sharding::kRow,
                                  small_number(json, "shards", 1, ranks),
                                  small_number(json, "first_rank", 0, ranks - 1), ranks);
  array.plan.ranks = json.value("ranks", array.plan.ranks);
  if (sliced) {
    array.plan.bands = small_number(json["slices"], "bands", 1);
    array.plan.shared = small_number(json["slices"], "shared");
  }
  if (!array.plan.is_possible(ranks) || !shard_rows_fit(array))
    throw std::out_of_range(fmt::format("{} cannot have these shards", quote(array.name)));
  array.chunk_rows = number(json, "chunk_rows", 1, kMaxChunkBytes / array.row_bytes());
  if (json.contains("patch")) {
    const Json& patch = json["patch"];
    array.patch = {patch.at("changed"), patch.value("keys", ""), patch.value("left", ""),
                   patch.contains("aged") ? small_number(patch, "aged") : 0};
  }
  return array;
}

using ArraysByName = std::map<std::string_view, const StoredArray*>;

ArraysByName arrays_by_name(const Manifest& manifest) {
  ArraysByName all;
  for (const StoredArray& array : manifest.arrays) all.emplace(array.name, &array);
  return all;
}

// Each rank that has a shard of a patched array must have one of each array that the patch names.
void check_patch(const StoredArray& array, const Patch& patch, const ArraysByName& all) {
  const auto is_list = [&](const std::string& name, Dtype type, bool is_patched = false) {
    const auto found = all.find(name);
    if (found == all.end()) return false;
    const StoredArray& list = *found->second;
    return list.type == type && list.plan.columns == 1 && !list.shard_rows.empty() &&
           list.patch.has_value() == is_patched &&
           (list.plan.ranks == array.plan.ranks ||
            (array.plan.ranks == std::vector{list.plan.owner_of(0)} && !patch.has_keys()));
  };
  const bool fits = patch.has_keys()
                        ? is_list(patch.changed, Dtype::kI64) && is_list(patch.left, Dtype::kI64) &&
                              is_list(patch.keys, Dtype::kI64, true) &&
                              all.at(patch.keys)->shard_rows == array.shard_rows
                        : is_list(patch.changed, Dtype::kU32);
  if (!fits || (patch.aged > 0 && array.type != Dtype::kI32) ||
      all.at(patch.changed)->plan.rows > (int64_t{1} << 50) / array.row_bytes())
    throw std::out_of_range(fmt::format("{} cannot have this patch", quote(array.name)));
}

Manifest manifest_of(const Json& json) {
  const Json& skips = json.at("skips");
  Manifest manifest{
      .step = number(json, "step"),
      .time = json.at("time"),
      .optimizer = named<OptimizerType>(json, "optimizer"),
      .global_decay = json.at("global_decay"),
      .suspect = json.value("suspect", false),
      .skip_flag = {number(skips, "count"), number(skips, "in_a_row"), number(skips, "step"),
                    small_number(skips, "rank"), small_number(skips, "feature")},
      .changes = json.at("changes").get<Changes>(),
      .notes = json.value("notes", ""),
      .trainer = json.at("trainer").dump()};
  for (const Json& each : json.at("tables"))
    manifest.tables.push_back(table_of(each, manifest.optimizer));
  for (const Json& each : json.at("files")) {
    manifest.files.push_back({number(each, "bytes"), checksum_in(each.at("checksum"))});
  }
  for (const Json& each : json.at("arrays"))
    manifest.arrays.push_back(array_of(each, manifest.ranks()));
  for (const Json& each : json.value("layers", Json::array()))
    manifest.layers.push_back(checksum_in(each));
  if (manifest.layers.size() > kMaxLayers) throw std::out_of_range("it has too many layers");
  const ArraysByName all = arrays_by_name(manifest);
  for (const StoredArray& array : manifest.arrays) {
    if (array.patch) check_patch(array, *array.patch, all);
  }
  manifest.checksum = checksum_in(json.at("checksum"));
  return manifest;
}

}  // namespace

std::string rank_file_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

std::string layer_prefix(size_t layer) { return fmt::format("layer-{:02}.", layer); }

uint64_t checksum_of(std::span<const char> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

int64_t Manifest::bytes() const {
  int64_t sum = 0;
  for (const StoredFile& file : files) sum += file.bytes;
  return sum;
}

int64_t Manifest::find(const std::string& array) const {
  const auto found = std::ranges::find(arrays, array, &StoredArray::name);
  return found == arrays.end() ? -1 : found - arrays.begin();
}

// A reader takes a few rows from each of many layers, so a patch has smaller chunks.
Manifest Manifest::as_stored() const {
  constexpr int64_t kPatchChunksInChunk = 64;
  const ArraysByName all = arrays_by_name(*this);
  Manifest stored = *this;
  for (StoredArray& array : stored.arrays) {
    if (!array.patch) continue;
    array.shard_rows = all.at(array.patch->changed)->shard_rows;
    array.shard_rows.resize(array.plan.shard_count());
    array.chunk_rows = std::max<int64_t>(1, array.chunk_rows / kPatchChunksInChunk);
  }
  return stored;
}

std::string to_text(Manifest& manifest) {
  const SkipFlag& skip_flag = manifest.skip_flag;
  const Json json = {{"format", kCheckpointFormat},
                     {"version", kCheckpointVersion},
                     {"checksum", kNoChecksum},
                     {"step", manifest.step},
                     {"time", manifest.time},
                     {"optimizer", name_of(manifest.optimizer)},
                     {"global_decay", manifest.global_decay},
                     {"suspect", manifest.suspect},
                     {"skips",
                      {{"count", skip_flag.skipped},
                       {"in_a_row", skip_flag.in_a_row},
                       {"step", skip_flag.step},
                       {"rank", skip_flag.rank},
                       {"feature", skip_flag.feature}}},
                     {"changes", manifest.changes},
                     {"notes", manifest.notes},
                     {"trainer", Json::parse(manifest.trainer)},
                     {"tables", to_json(manifest.tables)},
                     {"arrays", to_json(manifest.arrays, manifest.ranks())},
                     {"files", to_json(manifest.files)},
                     {"layers", to_json(manifest.layers)}};
  std::string text = json.dump(1) + "\n";
  manifest.checksum = checksum_of(text);
  return text.replace(text.find(kNoChecksum), kNoChecksum.size(), hex(manifest.checksum));
}

Manifest parse_manifest(std::string text, const std::filesystem::path& folder,
                        const std::string& prefix) {
  const std::filesystem::path file = folder / (prefix + kManifestName);
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 32; };
  const Json json = Json::parse(text, shallow, false);
  if (!json.is_object() || !json.contains("format") || json["format"] != kCheckpointFormat)
    report_damage(file, "it is not a checkpoint's manifest");
  try {
    // First, since a later version may have another checksum.
    if (const int64_t version = number(json, "version", 1); version > kCheckpointVersion) {
      throw ConfigError(fmt::format(
          "{} has format version {}, and this version of tbe reads up to {}: use a newer one",
          printable(folder.string()), version, kCheckpointVersion));
    }
    const size_t key = text.find(kChecksumKey);
    if (key != std::string::npos)
      text.replace(key + kChecksumKey.size(), kNoChecksum.size(), kNoChecksum);
    if (json.at("checksum") != hex(checksum_of(text))) report_damage(file, "its checksum is wrong");
    return manifest_of(json);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    report_damage(file, printable(error.what()));
  }
}

std::string read_manifest_text(const std::filesystem::path& folder) {
  std::optional<std::string> text = read_text(folder / kManifestName);
  if (!text) report_damage(folder / kManifestName, "it is missing");
  return std::move(*text);
}

Manifest read_manifest(const std::filesystem::path& folder) {
  return parse_manifest(read_manifest_text(folder), folder);
}

std::optional<Manifest> manifest_if_readable(const std::filesystem::path& folder) {
  try {
    return read_manifest(folder);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void report_damage(const std::filesystem::path& file, const std::string& problem) {
  throw InputError(fmt::format("{} is damaged: {}", printable(file.string()), problem));
}

size_t find_key_array(const Checkpoint& checkpoint, const StoredTable& table,
                      const std::string& name, int64_t row_bytes) {
  const std::vector<StoredArray>& arrays = checkpoint.manifest.arrays;
  const int64_t index = checkpoint.manifest.find(name);
  const int64_t keys = checkpoint.manifest.find(table.array("keys"));
  if (index < 0 || keys < 0 || arrays[index].row_bytes() != row_bytes ||
      arrays[index].plan.rows != table.rows || arrays[index].shard_rows.empty() ||
      arrays[index].shard_rows != arrays[keys].shard_rows ||
      arrays[index].plan.ranks != arrays[keys].plan.ranks)
    report_damage(checkpoint.path / kManifestName, quote(name) + " does not fit its table");
  return index;
}

}  // namespace tbe
