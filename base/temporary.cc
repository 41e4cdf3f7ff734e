#include "base/temporary.h"

#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "base/signals.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryPrefix = ".tbe-tmp-";
constexpr const char* kMarkerName = "owner";
constexpr std::string_view kMarkerText =
    "tbe keeps unfinished output in this folder, and deletes it once this file is not locked.\n";
constexpr int kMostTries = 100;

struct OpenFolders {
  std::mutex mutex;
  std::set<fs::path> paths;
};

// The set is never freed, since a signal may come while the process exits.
OpenFolders& open_folders() {
  static auto* const all = new OpenFolders();
  return *all;
}

// Another process may be deleting the folder, so an error only ends the list.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != end(entry); entry.increment(ignored))
    entries.push_back(entry->path());
  return entries;
}

// The marker is deleted last, so that it still identifies what a crash leaves. NFS cannot delete an
// open file, so the marker is closed first.
void remove_marked(const fs::path& folder, std::optional<File>& marker) {
  std::error_code ignored;
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.filename() != kMarkerName) fs::remove_all(entry, ignored);
  }
  marker.reset();
  fs::remove_all(folder, ignored);
}

// A kill may come before the marker has its text, or after it has been deleted.
bool is_bare(const fs::path& folder) {
  return std::ranges::all_of(entries_of(folder), [](const fs::path& entry) {
    const std::string start = start_of(entry, 1);
    return entry.filename() == kMarkerName && (start.empty() || start[0] == '\0');
  });
}

// Makes the folder, and returns its marker. Until that is locked, another process may take the
// folder for a stale one and delete it. Then this returns nullopt.
std::optional<File> make_marked(const fs::path& folder) {
  if (mkdir(folder.c_str(), 0777) != 0) refuse_path("write in", folder.parent_path(), errno);
  std::error_code ignored;
  std::optional<File> marker;
  try {
    marker = File::create(folder / kMarkerName);
    const File::Lock lock = marker->try_lock();
    if (lock == File::Lock::kBusy || !fs::exists(marker->path(), ignored)) return std::nullopt;
    // On a file system without locks the marker stays empty, and no other process deletes it.
    if (lock == File::Lock::kAcquired) {
      marker->reserve(std::ssize(kMarkerText));
      marker->write(0, kMarkerText);
    }
    return marker;
  } catch (const SystemError&) {
    if (!fs::exists(folder, ignored)) return std::nullopt;
    remove_marked(folder, marker);
    throw;
  }
}

sem_t signal_arrived;
std::atomic<int> ending_signal = 0;

// This never releases the mutex, so other threads block when they next make or delete a folder.
void clean_up_and_end() {
  while (sem_wait(&signal_arrived) != 0) {
  }
  open_folders().mutex.lock();
  for (const fs::path& folder : open_folders().paths) {
    // Another thread may still be adding files.
    std::error_code ignored;
    std::optional<File> closed_on_exit;
    for (int tries = 0; tries < kMostTries && fs::exists(folder, ignored); ++tries)
      remove_marked(folder, closed_on_exit);
  }
  std::signal(ending_signal, SIG_DFL);
  raise(ending_signal);
  _exit(128 + ending_signal);
}

}  // namespace

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  const std::scoped_lock lock(open_folders().mutex);
  for (int tries = 0; !marker_; ++tries) {
    if (tries == kMostTries) refuse_path("write in", parent, EBUSY);
    path_ = parent / (std::string(kTemporaryPrefix) + random_hex(12));
    marker_ = make_marked(path_);
  }
  open_folders().paths.insert(path_);
}

TemporaryFolder::~TemporaryFolder() {
  const std::scoped_lock lock(open_folders().mutex);
  remove_marked(path_, marker_);
  open_folders().paths.erase(path_);
}

void remove_if_stale_temporary(const fs::path& folder) {
  std::error_code ignored;
  if (!folder.filename().string().starts_with(kTemporaryPrefix) || fs::is_symlink(folder, ignored))
    return;
  const bool is_marked = start_of(folder / kMarkerName, kMarkerText.size() + 1) == kMarkerText;
  if (!is_marked && (!is_bare(folder) || rmdir(folder.c_str()) == 0)) return;
  std::optional<File> marker = File::open_to_lock(folder / kMarkerName);
  if (!marker || marker->try_lock() != File::Lock::kAcquired) return;
  // Its maker may be about to lock the marker, and must then find it gone.
  if (!is_marked) fs::remove(marker->path(), ignored);
  remove_marked(folder, marker);
}

void remove_stale_temporaries(const fs::path& parent) {
  for (const fs::path& entry : entries_of(parent)) remove_if_stale_temporary(entry);
}

// A signal handler may not walk a folder, so it wakes a thread for that.
void remove_temporaries_on_signals() {
  sem_init(&signal_arrived, 0, 0);
  std::thread(clean_up_and_end).detach();
  catch_ending_signals([](int number) {
    ending_signal = number;
    sem_post(&signal_arrived);
  });
}

}  // namespace tbe
