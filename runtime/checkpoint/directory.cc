#include "runtime/checkpoint/directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/files.h"
#include "base/temporary.h"
#include "base/text.h"
#include "runtime/checkpoint/chain.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDamaged = "damaged-";
constexpr std::string_view kDiverged = "diverged-";
constexpr std::string_view kStep = "-step-";

// Returns 0 for any other name, such as that of a user's copy.
int64_t serial_of(std::string_view name) {
  uint32_t serial = 0;
  const std::string_view rest(std::from_chars(name.begin(), name.end(), serial).ptr, name.end());
  const bool fits = rest.starts_with(kStep) && rest.size() > kStep.size() &&
                    rest.find_first_not_of("0123456789", kStep.size()) == std::string::npos;
  return fits ? serial : 0;
}

// Any one of its files shows it, since the others may be damaged.
bool is_checkpoint(const fs::path& folder) {
  const auto starts_with = [&](const std::string& name, std::string_view mark) {
    return start_of(folder / name, 128).find(mark) != std::string::npos;
  };
  return starts_with(kManifestName, kCheckpointFormat) ||
         std::ranges::any_of(names_in(folder), [&](const std::string& name) {
           return name.starts_with("rank-") && starts_with(name, R"("checksums":{)");
         });
}

}  // namespace

CheckpointDirectory::CheckpointDirectory(fs::path path) : path_(std::move(path)) {
  for (std::string& name : names_in(path_)) {
    const bool aside = name.starts_with(kDamaged) || name.starts_with(kDiverged);
    if (const int64_t serial =
            serial_of(std::string_view(name).substr(aside ? name.find('-') + 1 : 0));
        serial > 0) {
      (aside ? set_aside_ : numbered_).push_back({serial, std::move(name)});
    } else if (name.starts_with('.')) {
      hidden_.push_back(std::move(name));
    }
  }
  for (std::vector<Entry>* entries : {&numbered_, &set_aside_})
    std::ranges::sort(*entries, std::greater(), &Entry::serial);
}

std::vector<fs::path> CheckpointDirectory::checkpoints(size_t most) const {
  std::vector<fs::path> found;
  for (auto entry = numbered_.begin(); entry != numbered_.end() && found.size() < most; ++entry) {
    if (is_checkpoint(path_ / entry->name)) found.push_back(path_ / entry->name);
  }
  return found;
}

bool CheckpointDirectory::has_damaged() const {
  return std::ranges::any_of(set_aside_, [this](const Entry& entry) {
    return entry.name.starts_with(kDamaged) && is_checkpoint(path_ / entry.name);
  });
}

void CheckpointDirectory::remove_stale_temporaries() const {
  for (const std::string& name : hidden_) remove_if_stale_temporary(path_ / name);
}

fs::path CheckpointDirectory::publish(const fs::path& finished, int64_t step) {
  int64_t serial = 0;
  for (const std::vector<Entry>* entries : {&numbered_, &set_aside_}) {
    const auto latest = std::ranges::find_if(
        *entries, [this](const Entry& entry) { return is_checkpoint(path_ / entry.name); });
    if (latest != entries->end()) serial = std::max(serial, latest->serial);
  }
  std::string name;
  do {
    name = fmt::format("{:06}{}{}", ++serial, kStep, step);
  } while (fs::exists(fs::symlink_status(path_ / name)));
  move(finished, path_ / name);
  numbered_.insert(std::ranges::lower_bound(numbered_, serial, std::greater(), &Entry::serial),
                   {serial, name});
  return path_ / name;
}

std::vector<fs::path> find_checkpoints(const fs::path& path) {
  for (const fs::path& folder : {path, path / "checkpoints"}) {
    if (std::vector found = CheckpointDirectory(folder).checkpoints(); !found.empty()) return found;
  }
  if (is_checkpoint(path)) return {path};
  std::error_code ignored;
  throw InputError(fmt::format("there is no checkpoint in {}{}", quote(path.string()),
                               fs::is_directory(path, ignored) ? "" : ": it is not a folder"));
}

bool is_of_step(const fs::path& checkpoint, int64_t step) {
  return checkpoint.filename().string().ends_with(fmt::format("{}{}", kStep, step));
}

void set_aside(const fs::path& checkpoint, SetAside reason) {
  const std::string prefix(reason == SetAside::kDamaged ? kDamaged : kDiverged);
  move(checkpoint, checkpoint.parent_path() / (prefix + checkpoint.filename().string()));
}

void discard(const fs::path& checkpoint, const Manifest& manifest, const fs::path& trash) {
  std::set<std::string> own;
  for (int rank = -1; rank < manifest.ranks(); ++rank) {
    for (const std::string& name :
         names_by_layer(manifest, rank < 0 ? kManifestName : rank_file_name(rank)))
      own.insert(name);
  }
  const fs::path gone = trash / checkpoint.filename();
  std::vector<std::string> names = names_in(checkpoint);
  if (std::erase_if(names, [&](const std::string& name) { return !own.contains(name); }) == 0)
    return move(checkpoint, gone);
  make_folders(gone);
  for (const std::string& name : names) move(checkpoint / name, gone / name);
}

}  // namespace tbe
