#include "config/run_format.h"

#include <fmt/format.h>

#include <charconv>

#include "base/encoding.h"
#include "base/files.h"
#include "config/write.h"

namespace tbe {
namespace {

constexpr std::string_view kJobHeading = "# Resolved by tbe-worker, format ";

}  // namespace

std::string resolved_job_text(const Job& job) {
  return fmt::format("{}{}.\n{}", kJobHeading, kRunFormat, to_toml(job));
}

int run_format_of(std::string_view start) {
  int format = 0;
  if (start.starts_with(kJobHeading))
    std::from_chars(start.begin() + kJobHeading.size(), start.end(), format);
  return format;
}

bool holds_resolved_job(const std::filesystem::path& folder) {
  return run_format_of(decoded(start_of(folder / "job.toml", 256))) > 0;
}

}  // namespace tbe
