// Writes checkpoints. A save goes into a temporary folder, and is committed by a rename. Then
// earlier checkpoints are deleted until only those to retain are left. A failure leaves the folder
// as it was.
#pragma once

#include <future>
#include <memory>

#include "runtime/checkpoint/checkpoint.h"

namespace tbe {

struct Saved {
  Checkpoint checkpoint;
  /// Of earlier checkpoints that are damaged, or could not be deleted.
  std::vector<std::string> warnings{};
};

/// Its calls are collective unless they are const, and throw the same error on every rank.
class Saver {
 public:
  explicit Saver(Context& context);
  Saver(const Saver&) = delete;
  ~Saver();

  KnownCheckpoints& known() { return known_; }

  /// What the next save to this folder may build on. No save may be under way.
  Parent parent(const std::filesystem::path& folder);
  Saved save(Snapshot snapshot, const std::filesystem::path& folder, Retention retention = {});

  /// The same in two parts. Once `start` has returned, the snapshot's arrays may change. If this
  /// rank has `spare_bytes` for a copy of them, a thread writes that meanwhile.
  void start(Snapshot snapshot, const std::filesystem::path& folder, double spare_bytes);
  Saved finish(Retention retention);
  bool is_under_way() const { return save_ != nullptr; }
  /// Whether `finish` would wait for this rank's thread.
  bool is_writing() const;

 private:
  class Save;

  template <class Function>
  auto counting_failures(const Function& work);

  /// The latest save, if the next may build on it.
  struct Latest {
    std::filesystem::path path;
    int64_t serial = 0;
    /// The checksums of its layers' manifests, with its own.
    std::vector<uint64_t> layers;
    /// The bytes that it would take as a whole, and those that are left for further patches.
    int64_t whole_bytes = 0;
    int64_t room = 0;
  };

  Context& context_;
  KnownCheckpoints known_;
  std::optional<Latest> latest_;
  std::unique_ptr<Save> save_;
  /// The thread that deletes what the last save has retired.
  std::future<void> deleting_;
};

/// Collective. Throws ConfigError if the folder's disk has no room for the snapshot.
void check_room_for_checkpoint(Peers& peers, Snapshot snapshot,
                               const std::filesystem::path& folder);

}  // namespace tbe
