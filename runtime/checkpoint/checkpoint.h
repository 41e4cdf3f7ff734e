// What is saved and loaded, which is named arrays. All calls are collective, and all ranks must see
// the folder. They throw the same error on every rank, of the kinds that manifest.h gives.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/checkpoint/live_arrays.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/retention.h"
#include "runtime/device/context.h"

namespace tbe {

/// What is to be saved. Its arrays must stay as they are until they have been written.
struct Snapshot {
  /// Writing adds the arrays and the files, and makes it `suspect` if a value is not finite.
  Manifest manifest;
  std::vector<LiveArray> arrays;
  std::chrono::steady_clock::time_point begun = std::chrono::steady_clock::now();
  int64_t chunk_bytes = 1 << 20;
  /// The snapshots of an engine are numbered. One that has patches must follow the one before.
  int64_t serial = 0;

  /// What its arrays take in the files of all ranks, and what they would take without patches.
  int64_t bytes() const;
  int64_t whole_bytes() const;
};

/// The save that the next may build on, and the bytes that its patches may take.
struct Parent {
  int64_t serial = -1;
  int64_t room = 0;
};

struct Checkpoint {
  std::filesystem::path path;
  Manifest manifest;
  /// Once it has been opened for reading: the manifests of all its layers, `as_stored`.
  std::vector<Manifest> layers{};
};

/// The position of an array that has a row of so many bytes for each key of a table, in the shards
/// of those keys. Throws InputError if there is none.
size_t find_key_array(const Checkpoint& checkpoint, const StoredTable& table,
                      const std::string& name, int64_t row_bytes);

/// All the floats of an array that one rank has saved. Not collective. Throws InputError unless it
/// has so many.
std::vector<float> read_floats(const Checkpoint& checkpoint, const std::string& name,
                               int64_t count);

struct LoadOptions {
  std::vector<LiveArray> arrays{};
  /// Throws ConfigError to refuse a checkpoint, before anything has changed.
  std::function<void(const Manifest&)> check = [](const Manifest&) {};
  /// Reads it twice, so that damage changes nothing. Otherwise the state is undefined after an
  /// error.
  bool verifies_first = false;
  /// Arrays that the checkpoint lacks stay as they are.
  bool takes_what_matches = false;
  /// It is called just before the arrays change.
  std::function<void()> before_writing = [] {};
  /// Collective. Reads what `arrays` leaves out and, if it `stores`, keeps it.
  std::function<void(const Checkpoint&, bool stores)> read_more = [](const Checkpoint&, bool) {};
  /// Rank 0 calls it for the checkpoints to try, in their order.
  std::function<std::vector<std::filesystem::path>(const std::filesystem::path&)> find =
      find_checkpoints;
};

/// For `check`: throws ConfigError if the checkpoint and the job differ in `what`.
void expect_same(const std::string& what, const std::string& there, const std::string& here,
                 const char* advice = "");

constexpr const char* kFreshTableAdvice =
    ". Give the table that value, or start it afresh under another name, with its column in "
    "`features`";

struct Loaded {
  Checkpoint checkpoint;
  /// Those that were passed over, and a warning for each.
  std::vector<std::filesystem::path> damaged{};
  std::vector<std::string> warnings{};
};

/// Takes the first sound one that `options.find(path)` gives.
Loaded load_checkpoint(Context& context, const std::filesystem::path& path, KnownCheckpoints& known,
                       const LoadOptions& options);

}  // namespace tbe
