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

/// Runs `tbe report`. An empty `file` means RUN/report.html.
void write_report(const std::filesystem::path& run, std::filesystem::path file, bool force);

}  // namespace tbe
