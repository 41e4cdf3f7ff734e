// What a checkpoint says of itself (docs/checkpoints.md).
//
// In this folder, damage throws InputError, a sound checkpoint that does not fit the job throws
// ConfigError, and what the machine refuses throws SystemError. Only the first is a reason to try
// an earlier checkpoint.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/safetensors.h"
#include "config/changes.h"
#include "kernels/skip_flag.h"
#include "sharding/plan.h"

namespace tbe {

constexpr int kCheckpointVersion = 4;
constexpr const char* kCheckpointFormat = "tbe-checkpoint";
constexpr const char* kManifestName = "manifest.json";

/// A checkpoint has at most so many layers below its own.
constexpr int kMaxLayers = 63;

std::string rank_file_name(int rank);
/// What the names of a lower layer's files start with.
std::string layer_prefix(size_t layer);

/// Says that a checkpoint's own files hold only the rows of an array that differ from the layer
/// below. Its strings name other arrays.
struct Patch {
  /// It says which rows they are: by their numbers in their shard, or by their keys.
  std::string changed;
  /// For a key table: its keys, and those that have left it.
  std::string keys{};
  std::string left{};
  /// For ages: what all other rows have gained.
  int32_t aged = 0;

  bool has_keys() const { return !keys.empty(); }
};

/// A matrix that is sharded as a table is. Each shard is cut into *chunks*, the units that have a
/// checksum and that are in memory at once.
struct StoredArray {
  std::string name;
  Dtype type = Dtype::kF32;
  TablePlan plan{};
  int64_t chunk_rows = 0;
  /// For the arrays of a key table: each shard's rows, which otherwise follow from the plan.
  std::vector<int64_t> shard_rows{};
  std::optional<Patch> patch{};

  /// Those of a whole row, and those of a row of one shard.
  int64_t row_bytes() const { return plan.columns * size_of(type); }
  int64_t row_bytes(int shard) const { return plan.width_of(shard) * size_of(type); }
  int64_t rows_of(int shard) const {
    return shard_rows.empty() ? plan.shard(shard).rows.count : shard_rows[shard];
  }
  int64_t chunks_of(int shard) const { return (rows_of(shard) + chunk_rows - 1) / chunk_rows; }
  /// It is 0 past a shard's last chunk.
  int64_t rows_in(int shard, int64_t chunk) const {
    return std::clamp<int64_t>(rows_of(shard) - chunk * chunk_rows, 0, chunk_rows);
  }
};

struct StoredTable {
  std::string name;
  /// For a key table, the keys that it holds.
  int64_t rows = 0;
  int64_t dim = 0;
  Precision precision = Precision::kFp32;
  /// As far as reads and later updates go by it.
  Clock clock{};
  OptimizerType optimizer = OptimizerType::kSgd;
  /// For a key table, the `KeyMap::bits` by which its keys went to their shards.
  std::optional<int32_t> key_bits{};

  bool has_keys() const { return key_bits.has_value(); }
  /// `part` is "weights", "levels", "state" or "stamps", or a key table's "keys", "ages", "uses" or
  /// "counters", or a patch's "changed", "left" or "changed_counters".
  std::string array(std::string_view part) const { return "tables." + name + "." += part; }
};

struct StoredFile {
  int64_t bytes = 0;
  /// It covers the file's header and its chunks' checksums.
  uint64_t checksum = 0;
};

struct Manifest {
  /// The trainer's or, without one, the count of updates.
  int64_t step = 0;
  /// The time of the save, in UTC.
  std::string time{};
  /// That of the tables which have none of their own.
  OptimizerType optimizer = OptimizerType::kSgd;
  bool global_decay = false;
  /// The model shows signs of diverging, so this must not be the only checkpoint that is kept.
  bool suspect = false;
  std::vector<StoredTable> tables{};
  SkipFlag skip_flag{};
  Changes changes{};
  /// Text that a library's caller keeps with the tables.
  std::string notes{};
  /// JSON that is the trainer's own.
  std::string trainer = "null";
  std::vector<StoredArray> arrays{};
  /// Each rank has one.
  std::vector<StoredFile> files{};
  /// The checksums of the manifests of the earlier saves that it builds on, the first first.
  std::vector<uint64_t> layers{};
  /// Its own, once it has been written or read.
  uint64_t checksum = 0;

  int ranks() const { return static_cast<int>(files.size()); }
  /// The checksum of the whole save that it builds on, or that it is.
  uint64_t base() const { return layers.empty() ? checksum : layers.front(); }
  /// Those of its own files.
  int64_t bytes() const;
  /// The position of an array, or -1.
  int64_t find(const std::string& array) const;
  /// Null if there is none of this name.
  const StoredTable* table(const std::string& name) const {
    const auto found = std::ranges::find(tables, name, &StoredTable::name);
    return found == tables.end() ? nullptr : &*found;
  }
  /// The same with the arrays as its own files hold them, where a patch has only the changed rows.
  Manifest as_stored() const;
};

uint64_t checksum_of(std::span<const char> bytes);

/// Also sets its checksum.
std::string to_text(Manifest& manifest);
/// `folder` and `prefix` are for messages.
Manifest parse_manifest(std::string text, const std::filesystem::path& folder,
                        const std::string& prefix = "");
std::string read_manifest_text(const std::filesystem::path& folder);
Manifest read_manifest(const std::filesystem::path& folder);
/// None if it is damaged, or of a later format.
std::optional<Manifest> manifest_if_readable(const std::filesystem::path& folder);

[[noreturn]] void report_damage(const std::filesystem::path& file, const std::string& problem);

}  // namespace tbe
