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

/// The checkpoints that stay, beside the latest that is not suspect.
struct Retention {
  /// So many of the latest sound ones. If that is more than 1 and they share their base, the latest
  /// with another base stays too.
  int64_t latest = 1;
  /// Those of this step, however old.
  std::optional<int64_t> step{};
};

enum class Condition { kHealthy, kSuspect, kUnusable };

struct Soundness {
  Condition condition = Condition::kUnusable;
  uint64_t base = 0;

  /// That of a checkpoint that is not damaged.
  static Soundness of(const Manifest& manifest) {
    return {manifest.suspect ? Condition::kSuspect : Condition::kHealthy, manifest.base()};
  }
};

/// What this process has learned of checkpoints by writing or reading them. That holds until one of
/// their files changes, and spares each save reading all that it keeps. Only rank 0's is asked.
class KnownCheckpoints {
 public:
  void note(const std::filesystem::path& checkpoint, Soundness soundness);
  void forget(const std::filesystem::path& checkpoint) { known_.erase(checkpoint); }
  std::optional<Soundness> find(const std::filesystem::path& checkpoint) const;

  /// A listing of the folder. It is the one given to `keep_listing` if nothing has changed since.
  CheckpointDirectory list(const std::filesystem::path& folder);
  void keep_listing(CheckpointDirectory listing);

 private:
  std::optional<CheckpointDirectory> listing_;
  uint64_t listed_signature_ = 0;
  /// Each checkpoint has a signature of its files beside its soundness.
  std::map<std::filesystem::path, std::pair<uint64_t, Soundness>> known_;
};

/// Throws InputError if the folder's latest checkpoint is of another model than `saving`.
void refuse_other_model(const CheckpointDirectory& directory, const Manifest& saving);

/// Collective. Of the checkpoints in `folder`, which rank 0 has `listed`, those of this model that
/// need not stay move to `trash`. Returns a warning for each damaged one that it finds.
std::vector<std::string> retire_checkpoints(Peers& peers, const std::filesystem::path& folder,
                                            std::vector<std::filesystem::path> listed,
                                            const Manifest& saved, Retention retention,
                                            KnownCheckpoints& known,
                                            const std::filesystem::path& trash);

}  // namespace tbe
