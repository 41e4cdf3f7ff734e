#include "data/files.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "config/run_format.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Names sort by this as if their numbers had leading zeros, so that day_9 comes before day_10.
std::string natural_key(std::string_view name) {
  constexpr size_t kWidth = 40;
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.size(), name.find_first_not_of("0123456789"));
    if (digits > 0) key.append(kWidth - std::min(kWidth, digits), '0');
    key += name.substr(0, std::max<size_t>(digits, 1));
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

// Markers such as Spark's _SUCCESS hold no samples, and neither do the job and the runs of a user
// who works in the data's folder. A run that is only starting has no job.toml yet.
bool holds_no_samples(const fs::directory_entry& entry) {
  const fs::path& path = entry.path();
  const std::string name = path.filename();
  if (name.starts_with('.') || name.starts_with('_') || name.ends_with(".toml")) return true;
  return entry.is_directory() && (holds_resolved_job(path) || fs::exists(path / "control.json") ||
                                  fs::exists(path / "logs/rank-0.log"));
}

template <class Wanted>
std::vector<fs::path> entries_of(const fs::path& folder, FileOrder order, const Wanted& wanted) {
  std::vector<std::pair<std::string, std::string>> keyed;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (wanted(name) && !holds_no_samples(entry))
      keyed.emplace_back(order == FileOrder::kNatural ? natural_key(name) : "", name);
  }
  std::ranges::sort(keyed);
  std::vector<fs::path> entries;
  entries.reserve(keyed.size());
  for (const auto& [key, name] : keyed) entries.push_back(folder / name);
  return entries;
}

// A part that exists as written is no pattern, so a job may live in a folder named "runs [old]".
std::vector<fs::path> matches_of(const fs::path& pattern, FileOrder order) {
  std::vector<fs::path> matches(1);
  for (const fs::path& part : pattern) {
    const auto fits = [&](const std::string& name) {
      return fnmatch(part.c_str(), name.c_str(), 0) == 0;
    };
    std::vector<fs::path> longer;
    for (const fs::path& start : matches) {
      if (fs::exists(start / part)) {
        longer.push_back(start / part);
      } else if (fs::is_directory(start)) {
        std::ranges::copy(entries_of(start, order, fits), std::back_inserter(longer));
      }
    }
    matches = std::move(longer);
  }
  return matches;
}

std::string text_of(const fs::filesystem_error& error) {
  return fmt::format("cannot read {}: {}", printable(error.path1().string()),
                     error.code().message());
}

// With `problems`, it goes on past those, and passes over what has gone meanwhile.
void add_files(const fs::path& path, FileOrder order, std::vector<std::string>& files,
               std::vector<std::string>* problems = nullptr) try {
  const fs::file_status status = fs::status(path);
  if (fs::is_directory(status)) {
    if (fs::is_directory(path / "_delta_log")) {
      throw InputError(
          printable(path.string()) +
          " is a Delta table, whose folder also holds deleted rows: save it as plain Parquet");
    }
    for (const fs::path& entry : entries_of(path, order, [](const std::string&) { return true; }))
      add_files(entry, order, files, problems);
  } else if (fs::is_regular_file(status)) {
    files.push_back(path);
  } else if (problems == nullptr || fs::exists(status)) {
    throw InputError(fmt::format("{} is {}", printable(path.string()),
                                 fs::exists(status)
                                     ? "not a regular file, and data is read more than once"
                                     : "a link to nothing"));
  }
} catch (const InputError& error) {
  if (problems == nullptr) throw;
  problems->emplace_back(error.what());
} catch (const fs::filesystem_error& error) {
  if (problems == nullptr) throw;
  if (error.code() != std::errc::no_such_file_or_directory) problems->push_back(text_of(error));
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& paths, FileOrder order) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const size_t before = files.size();
    try {
      const std::vector<fs::path> matches = matches_of(fs::absolute(path), order);
      if (matches.empty())
        throw InputError(fmt::format("there is no data file {}", printable(path)));
      for (const fs::path& match : matches) add_files(match, order, files);
    } catch (const fs::filesystem_error& error) {
      throw InputError(text_of(error));
    }
    if (files.size() == before)
      throw InputError(fmt::format("{} holds no data files", printable(path)));
  }
  return files;
}

std::vector<std::string> list_present_files(const std::vector<std::string>& paths, FileOrder order,
                                            std::vector<std::string>& problems) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    try {
      if (!fs::exists(root_of_glob(path)))
        problems.push_back(printable(root_of_glob(path).string()) + " does not exist");
      for (const fs::path& match : matches_of(path, order))
        add_files(match, order, files, &problems);
    } catch (const fs::filesystem_error& error) {
      problems.push_back(text_of(error));
    }
  }
  return files;
}

fs::path root_of_glob(const std::string& path) {
  const size_t wildcard = path.find_first_of("*?[");
  return wildcard == std::string::npos ? fs::path(path)
                                       : fs::path(path.substr(0, wildcard)).parent_path();
}

}  // namespace tbe
