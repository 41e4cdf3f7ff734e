#include "runtime/checkpoint/retention.h"

#include <fmt/format.h>

#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "config/names.h"
#include "runtime/checkpoint/chain.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

uint64_t signature_of_files(const fs::path& checkpoint) {
  uint64_t sum = 0;
  for (const std::string& name : names_in(checkpoint)) sum += signature_of(checkpoint / name);
  return sum;
}

// Its time of change is coarse, and its count of links is that of its subfolders.
uint64_t signature_of_folder(const fs::path& folder) {
  std::error_code ignored;
  return signature_of(folder) + fs::hard_link_count(folder, ignored);
}

// What a load of one model's checkpoint into another would refuse, in words.
std::vector<std::string> traits_of(const Manifest& manifest) {
  std::vector<std::string> traits;
  traits.reserve(2 * manifest.tables.size() + 2);
  for (const StoredTable& table : manifest.tables) {
    traits.push_back(fmt::format("the table {} of {} x {} in {}", quote(table.name),
                                 table.has_keys() ? "keys" : std::to_string(table.rows), table.dim,
                                 name_of(table.precision)));
    traits.push_back(
        fmt::format("the optimizer {} for {}", name_of(table.optimizer), quote(table.name)));
  }
  traits.emplace_back(manifest.global_decay ? "global decay" : "no global decay");
  traits.emplace_back(manifest.trainer == "null" ? "no dense model" : "a dense model");
  std::ranges::sort(traits);
  return traits;
}

// Collective. The ranks share out its files, and read every byte. Returns what is wrong with it.
std::string verify_together(Peers& peers, const fs::path& checkpoint) {
  try {
    peers.work_at_length("save", [&](const Peers::Progress& progress) {
      const Checkpoint opened = open_checkpoint(checkpoint);
      for (int file = peers.rank(); file < opened.manifest.ranks(); file += peers.size())
        ChainReader(opened, file).verify(progress);
    });
    return "";
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    return error.what();
  }
}

// Rank 0's walk through the checkpoints, from the latest to the earliest.
class RetentionWalk {
 public:
  RetentionWalk(std::vector<fs::path> checkpoints, const Manifest& saved, Retention retention,
                KnownCheckpoints& known, fs::path trash)
      : checkpoints_(std::move(checkpoints)),
        traits_(traits_of(saved)),
        wanted_(retention.latest),
        kept_step_(retention.step),
        base_(saved.base()),
        wants_other_base_(retention.latest > 1),
        known_(known),
        trash_(std::move(trash)) {}

  // Goes on until it needs to know whether a checkpoint is sound, and returns that one's name.
  std::string advance() {
    for (; next_ < checkpoints_.size(); ++next_) {
      const fs::path& path = checkpoints_[next_];
      if (fs::is_symlink(path)) continue;  // its user made it
      const bool has_enough = wanted_ <= 0 && has_healthy_;
      const std::optional known =
          has_enough && !wants_other_base_ ? std::nullopt : known_.find(path);
      const bool is_unusable = known && known->condition == Condition::kUnusable;
      if (is_unusable && !has_enough) continue;
      if (known && !is_unusable && is_needed(*known)) {
        --wanted_;
        has_healthy_ = has_healthy_ || known->condition == Condition::kHealthy;
        wants_other_base_ = wants_other_base_ && known->base == base_;
        continue;
      }
      const std::optional<Manifest> manifest = manifest_if_readable(path);
      if (!manifest || traits_of(*manifest) != traits_) continue;
      if_sound_ = Soundness::of(*manifest);
      if (!is_unusable && is_needed(if_sound_)) return path.filename();
      if (manifest->step == kept_step_) continue;
      discard(path, *manifest, trash_);
      known_.forget(path);
    }
    return "";
  }

  void answer(bool sound) { known_.note(checkpoints_[next_], sound ? if_sound_ : Soundness()); }

 private:
  // Damage to a base ruins all the checkpoints that share it, so a spare one must have another.
  bool is_needed(Soundness sound) const {
    return wanted_ > 0 || (!has_healthy_ && sound.condition == Condition::kHealthy) ||
           (wants_other_base_ && sound.base != base_);
  }

  std::vector<fs::path> checkpoints_;
  std::vector<std::string> traits_;
  int64_t wanted_;
  std::optional<int64_t> kept_step_;
  uint64_t base_;
  bool wants_other_base_;
  KnownCheckpoints& known_;
  fs::path trash_;
  size_t next_ = 0;
  bool has_healthy_ = false;
  Soundness if_sound_;
};

}  // namespace

void KnownCheckpoints::note(const fs::path& checkpoint, Soundness soundness) {
  known_[checkpoint] = {signature_of_files(checkpoint), soundness};
}

std::optional<Soundness> KnownCheckpoints::find(const fs::path& checkpoint) const {
  const auto found = known_.find(checkpoint);
  if (found == known_.end() || found->second.first != signature_of_files(checkpoint))
    return std::nullopt;
  return found->second.second;
}

CheckpointDirectory KnownCheckpoints::list(const fs::path& folder) {
  std::optional<CheckpointDirectory> kept = std::exchange(listing_, std::nullopt);
  if (kept && kept->path() == folder && listed_signature_ == signature_of_folder(folder))
    return std::move(*kept);
  return CheckpointDirectory(folder);
}

void KnownCheckpoints::keep_listing(CheckpointDirectory listing) {
  listed_signature_ = signature_of_folder(listing.path());
  listing_ = std::move(listing);
}

void refuse_other_model(const CheckpointDirectory& directory, const Manifest& saving) {
  std::vector<fs::path> paths = directory.checkpoints(1);
  std::optional<Manifest> latest = paths.empty() ? std::nullopt : manifest_if_readable(paths[0]);
  if (!latest) paths = directory.checkpoints();
  for (size_t i = 1; i < paths.size() && !latest; ++i) latest = manifest_if_readable(paths[i]);
  if (!latest) return;
  const std::vector<std::string> there = traits_of(*latest);
  const std::vector<std::string> here = traits_of(saving);
  if (there == here) return;
  std::vector<std::string> only_there;
  std::ranges::set_difference(there, here, std::back_inserter(only_there));
  throw InputError(
      fmt::format("{} holds the checkpoints of another model, which has {}: save this "
                  "one to a folder of its own",
                  quote(paths[0].parent_path().string()),
                  only_there.empty() ? "fewer tables" : only_there.back()));
}

std::vector<std::string> retire_checkpoints(Peers& peers, const fs::path& folder,
                                            std::vector<fs::path> listed, const Manifest& saved,
                                            Retention retention, KnownCheckpoints& known,
                                            const fs::path& trash) {
  RetentionWalk walk(std::move(listed), saved, retention, known, trash);
  std::vector<std::string> warnings;
  // A checkpoint that changes while it is read would be asked about for ever.
  for (std::string name, before;; before = name) {
    peers.on_first_rank("save", [&] { name = walk.advance(); });
    name = peers.broadcast(name);
    if (name.empty() || name == before) return warnings;
    const std::string damage = verify_together(peers, folder / name);
    if (!damage.empty()) warnings.push_back(damage + "; it does not count among those to keep");
    peers.on_first_rank("save", [&] { walk.answer(damage.empty()); });
  }
}

}  // namespace tbe
