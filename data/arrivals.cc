#include "data/arrivals.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <map>
#include <ranges>
#include <utility>

#include "base/files.h"
#include "base/random.h"
#include "base/text.h"
#include "data/files.h"
#include "data/source.h"

namespace tbe {
namespace {

// A file that looks cut short is given so many times `data.settle_seconds`.
constexpr double kPatienceWithCutFiles = 10;

// Programs give these names to files that they will rename once they are written.
bool is_temporary(std::string_view path) {
  constexpr std::array kEndings = {".tmp",        ".temp",      ".part",
                                   ".partial",    ".filepart",  ".crdownload",
                                   ".inprogress", "._COPYING_", "~"};
  return std::ranges::any_of(kEndings, [=](const char* ending) { return path.ends_with(ending); });
}

// The kernel refuses a lease on a file that is open for writing. Network file systems refuse it for
// other reasons too.
bool is_being_written(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return false;
  constexpr auto kLocal = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs system{};
  // A writer that comes while we hold the lease causes a signal, which must be a harmless one.
  const bool is_refused = fstatfs(file, &system) == 0 &&
                          std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0 &&
                          fcntl(file, F_SETSIG, SIGURG) == 0 &&
                          fcntl(file, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
  close(file);
  return is_refused;
}

// Parquet ends in its mark, and text in a line break, which has up to four bytes.
bool lacks_its_end(const std::string& path) {
  std::string end(4, '\0');
  std::ifstream(path, std::ios::binary).seekg(-4, std::ios::end).read(end.data(), 4);
  if (format_of(path) == FileFormat::kParquet) return end != "PAR1";
  end.erase(end.find_last_not_of('\0') + 1);
  return !may_end_anywhere(path) && !end.ends_with('\n') && !end.ends_with('\r');
}

double seconds_since(std::chrono::steady_clock::time_point then) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - then).count();
}

}  // namespace

bool may_end_anywhere(const std::string& path) {
  return start_of(path, 2) == "\x1f\x8b" || format_of(path) == FileFormat::kSampleShard;
}

bool may_still_grow(const std::string& path, const FileState& state) {
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(state.modified);
  return is_being_written(path) || (age < std::chrono::hours(1) && lacks_its_end(path));
}

std::vector<std::string> latest_files(const std::vector<std::string>& paths) {
  std::multimap<int64_t, std::string> by_time;
  for (const std::string& path : list_files(paths)) {
    const FileState state = FileState::of(path).value_or(FileState());
    if (state.size > 0 && !is_temporary(path)) by_time.emplace(state.modified, path);
  }
  std::vector<std::string> files;
  for (const auto& [time, path] : std::views::reverse(by_time)) files.push_back(path);
  return files;
}

std::optional<FileState> FileState::of(const std::string& path) {
  struct statx facts{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &facts) != 0)
    return std::nullopt;
  const auto nanoseconds = [](statx_timestamp time) {
    return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  };
  const uint64_t birth = (facts.stx_mask & STATX_BTIME) != 0 ? nanoseconds(facts.stx_btime) : 0;
  return FileState{random_bits(birth, facts.stx_ino), static_cast<int64_t>(facts.stx_size),
                   static_cast<int64_t>(nanoseconds(facts.stx_mtime))};
}

// Another host's clock may be wrong, so a file's own time does not tell how long it has been still.
std::vector<std::string> Arrivals::scan() {
  constexpr auto kShortestRest = std::chrono::milliseconds(100);
  constexpr int kRestsForScan = 20;
  const Time begun = std::chrono::steady_clock::now();
  if (begun < next_scan_) return {};
  std::vector<std::string> problems;
  const std::unordered_map earlier = std::exchange(seen_, {});
  settled_.clear();
  for (const std::string& path : list_present_files(data_.train, data_.rules.order, problems)) {
    const std::optional<FileState> state = FileState::of(path);
    if (!state || state->size == 0 || is_temporary(path) || is_taken_(path, *state)) continue;
    const auto known = earlier.find(path);
    const bool is_still = known != earlier.end() && state->is_unchanged_since(known->second.state);
    const auto [place, is_new] =
        seen_.emplace(path, is_still ? known->second : Seen{*state, begun});
    if (known != earlier.end()) place->second.arrived = known->second.arrived;
    const double wanted = data_.settle_seconds * (place->second.is_cut ? kPatienceWithCutFiles : 1);
    const bool has_settled = begun - place->second.since >= std::chrono::duration<double>(wanted);
    if (is_new && has_settled) settled_.push_back(path);
    if (seconds_since(place->second.arrived) >
            std::max(2.0, 3 * kPatienceWithCutFiles * data_.settle_seconds) &&
        (!has_settled || is_being_written(path)))
      problems.push_back(printable(path) +
                         " is still being written, and is learned only once that ends. If it is a "
                         "live log, rotate it");
  }
  std::ranges::reverse(settled_);

  const Time ended = std::chrono::steady_clock::now();
  next_scan_ = ended + std::max<Time::duration>(kShortestRest, kRestsForScan * (ended - begun));
  const std::set told = std::exchange(problems_, {problems.begin(), problems.end()});
  std::erase_if(problems, [&](const std::string& problem) { return told.contains(problem); });
  return problems;
}

std::optional<Arrival> Arrivals::next() {
  while (!settled_.empty()) {
    const std::string path = std::move(settled_.back());
    settled_.pop_back();
    Seen& seen = seen_.at(path);
    const std::optional<FileState> now = FileState::of(path);
    if (!now || !now->is_unchanged_since(seen.state) || is_being_written(path)) continue;
    Arrival arrival{path, *now,
                    seconds_since(seen.since) >= kPatienceWithCutFiles * data_.settle_seconds};
    seen.is_cut = !arrival.is_abandoned && lacks_its_end(path);
    if (seen.is_cut) continue;
    taken_since_ = seen.since;
    seen_.erase(path);
    return arrival;
  }
  return std::nullopt;
}

void Arrivals::put_off(const Arrival& arrival) {
  seen_[arrival.path] = {arrival.state, taken_since_, true};
}

}  // namespace tbe
