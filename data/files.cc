#include "data/files.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "config/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Hidden files, and markers such as Spark's _SUCCESS, hold no samples.
template <class Wanted>
std::vector<fs::path> entries_of(const fs::path& folder, const Wanted& wanted) {
  std::vector<fs::path> entries;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.filename();
    if (!name.starts_with('.') && !name.starts_with('_') && wanted(name)) entries.push_back(entry);
  }
  std::ranges::sort(entries);
  return entries;
}

// A part that exists as written is no pattern, so a job may live in a folder named "runs [old]".
std::vector<fs::path> matches_of(const fs::path& pattern) {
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
        std::ranges::copy(entries_of(start, fits), std::back_inserter(longer));
      }
    }
    matches = std::move(longer);
  }
  return matches;
}

void add_files(const fs::path& path, std::vector<std::string>& files) {
  if (fs::is_directory(path)) {
    for (const fs::path& entry : entries_of(path, [](const std::string&) { return true; })) {
      add_files(entry, files);
    }
  } else if (fs::is_regular_file(path)) {
    files.push_back(path);
  } else {
    throw InputError(fmt::format("{} is {}", printable(path.string()),
                                 fs::exists(path)
                                     ? "not a regular file, and data is read more than once"
                                     : "a link to nothing"));
  }
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const size_t before = files.size();
    try {
      const std::vector<fs::path> matches = matches_of(fs::absolute(path));
      if (matches.empty())
        throw InputError(fmt::format("there is no data file {}", printable(path)));
      for (const fs::path& match : matches) add_files(match, files);
    } catch (const fs::filesystem_error& error) {
      throw InputError(fmt::format("cannot read {}: {}", printable(error.path1().string()),
                                   error.code().message()));
    }
    if (files.size() == before)
      throw InputError(fmt::format("{} holds no data files", printable(path)));
  }
  return files;
}

}  // namespace tbe
