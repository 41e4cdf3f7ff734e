#include "runtime/checkpoint/shelf.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "config/text.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/manifest.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraft = ".draft-";
constexpr std::string_view kDamaged = "damaged-";
constexpr std::string_view kStep = "-step-";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (fs::directory_iterator next(folder, error); !error && next != end(next);
       next.increment(error))
    entries.push_back(next->path());
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    refuse_path("read", folder, error.value());
  return entries;
}

// 0 for any other name, such as that of a user's copy.
int64_t serial_of(const fs::path& path, std::string_view prefix = "") {
  const std::string whole = path.filename();
  if (!whole.starts_with(prefix)) return 0;
  const std::string_view name = std::string_view(whole).substr(prefix.size());
  int64_t serial = 0;
  const std::string_view rest(std::from_chars(name.begin(), name.end(), serial).ptr, name.end());
  const bool ours = rest.starts_with(kStep) && rest.size() > kStep.size() &&
                    rest.find_first_not_of("0123456789", kStep.size()) == std::string::npos;
  return ours ? serial : 0;
}

std::vector<fs::path> numbered_in(const fs::path& shelf, std::string_view prefix) {
  std::vector<fs::path> found = entries_of(shelf);
  const auto serial = [=](const fs::path& path) { return serial_of(path, prefix); };
  std::erase_if(found, [&](const fs::path& path) { return serial(path) <= 0; });
  std::ranges::sort(found, std::greater(), serial);
  return found;
}

fs::path draft_name(const fs::path& shelf) {
  return shelf / (std::string(kDraft) + random_hex(12));
}

}  // namespace

std::vector<fs::path> checkpoints_in(const fs::path& shelf) { return numbered_in(shelf, ""); }
std::vector<fs::path> set_aside_in(const fs::path& shelf) { return numbered_in(shelf, kDamaged); }

std::vector<fs::path> find_checkpoints(const fs::path& path) {
  for (const fs::path& shelf : {path, path / "checkpoints"}) {
    if (std::vector found = checkpoints_in(shelf); !found.empty()) return found;
  }
  const auto is_part = [](const fs::path& file) {
    return file.filename() == kManifestName || file.filename().string().starts_with("rank-0");
  };
  if (std::ranges::any_of(entries_of(path), is_part)) return {path};
  std::error_code ignored;
  throw InputError(fmt::format("there is no checkpoint in {}{}", quote(path.string()),
                               fs::is_directory(path, ignored) ? "" : ": it is not a folder"));
}

fs::path make_draft(const fs::path& shelf) {
  make_folders(shelf);
  fs::path draft = draft_name(shelf);
  make_folders(draft);
  return draft;
}

fs::path publish(const fs::path& draft, int64_t step) {
  const fs::path shelf = draft.parent_path();
  int64_t latest = 0;
  for (const fs::path& entry : entries_of(shelf))
    latest = std::max({latest, serial_of(entry), serial_of(entry, kDamaged)});
  fs::path checkpoint = shelf / fmt::format("{:06}{}{}", latest + 1, kStep, step);
  move(draft, checkpoint);
  return checkpoint;
}

void retire(const fs::path& shelf, int64_t keep) {
  const std::vector<fs::path> all = checkpoints_in(shelf);
  for (int64_t i = keep; i < std::ssize(all); ++i) move(all[i], draft_name(shelf));
}

std::vector<fs::path> litter_in(const fs::path& shelf) {
  std::vector<fs::path> litter;
  for (const fs::path& entry : entries_of(shelf)) {
    if (!entry.filename().string().starts_with(kDraft)) continue;
    // A user's link to a checkpoint elsewhere goes, and what it leads to stays.
    if (!fs::is_symlink(entry)) std::ranges::copy(entries_of(entry), std::back_inserter(litter));
    litter.push_back(entry);
  }
  return litter;
}

void set_aside(const fs::path& checkpoint) {
  move(checkpoint,
       checkpoint.parent_path() / (std::string(kDamaged) + checkpoint.filename().string()));
}

}  // namespace tbe
