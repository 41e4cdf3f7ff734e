// Which checkpoints a save may delete.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/directory.h"
#include "runtime/comm/peers.h"

namespace tbe {

enum class Condition { kHealthy, kSuspect, kUnusable };

/// What this process has learned of checkpoints by writing or reading them. That holds until one of
/// their files changes, and spares each save reading all that it keeps. Only rank 0's is asked.
class KnownCheckpoints {
 public:
  void note(const std::filesystem::path& checkpoint, Condition condition);
  void note(const std::filesystem::path& checkpoint, const Manifest& manifest) {
    note(checkpoint, manifest.suspect ? Condition::kSuspect : Condition::kHealthy);
  }
  void forget(const std::filesystem::path& checkpoint) { known_.erase(checkpoint); }
  std::optional<Condition> find(const std::filesystem::path& checkpoint) const;

  /// A listing of the folder. It is the one given to `keep_listing` if nothing has changed since.
  CheckpointDirectory list(const std::filesystem::path& folder);
  void keep_listing(CheckpointDirectory listing);

 private:
  std::optional<CheckpointDirectory> listing_;
  uint64_t listed_signature_ = 0;
  /// Each checkpoint has a signature of its files beside its condition.
  std::map<std::filesystem::path, std::pair<uint64_t, Condition>> known_;
};

/// Throws InputError if the folder's latest checkpoint is of another model than `saving`.
void refuse_other_model(const CheckpointDirectory& directory, const Manifest& saving);

/// Collective. Of the checkpoints in `folder`, which rank 0 has `listed`, it keeps the latest
/// `keep` that are sound, and the latest that is not suspect. The earlier ones of this model move
/// to `trash`. Returns a warning for each damaged one that it finds.
std::vector<std::string> retire_checkpoints(Peers& peers, const std::filesystem::path& folder,
                                            std::vector<std::filesystem::path> listed,
                                            const Manifest& saved, int64_t keep,
                                            KnownCheckpoints& known,
                                            const std::filesystem::path& trash);

}  // namespace tbe
