// From the paths of a job file to the files that they name.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/job.h"

namespace tbe {

/// Each path is a file, a folder or a glob. The files of a folder, its subfolders included, and
/// the matches of a glob come in this order of their names. They leave out hidden files, job files
/// and the folders of runs. Throws InputError for a path that gives no file.
std::vector<std::string> list_files(const std::vector<std::string>& paths,
                                    FileOrder order = FileOrder::kNatural);

/// The same for folders whose files come and go. What cannot be listed is added to `problems`.
std::vector<std::string> list_present_files(const std::vector<std::string>& paths, FileOrder order,
                                            std::vector<std::string>& problems);

/// The part of a path before its first wildcard.
std::filesystem::path root_of_glob(const std::string& path);

}  // namespace tbe
