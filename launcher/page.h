// The page of a run, from the files in its folder. monitoring/page/ draws it.
#pragma once

#include <filesystem>
#include <string>

#include "launcher/history.h"

namespace tbe {

class Page {
 public:
  explicit Page(const std::filesystem::path& run);

  /// `live` is the coordinator's status, or null for a static page. A file that is missing or
  /// corrupt leaves its part empty.
  std::string data(const nlohmann::json& live);
  std::string html(const nlohmann::json& live);

 private:
  std::filesystem::path run_;
  History history_;
};

/// Runs `tbe report`. An empty `file` means RUN/report.html or, for several runs, comparison.html.
void write_report(const std::vector<std::filesystem::path>& runs, std::filesystem::path file,
                  bool force);

}  // namespace tbe
