#include "data/source.h"

#include <fmt/format.h>

#include "base/files.h"
#include "data/safetensors/tensors.h"

namespace tbe {

void DataFile::check_unchanged() const {
  const uint64_t now = signature_of(listed.path);
  if (now != own_signature) refuse_changed_file(listed.path, now == 0 ? "gone" : "changed");
}

// A header may start with PAR1 too, but text has no zero byte.
FileFormat format_of(const std::string& path) {
  const std::string start = start_of(path, 1024);
  if (start.starts_with("PAR1\x15") ||
      (start.starts_with("PAR1") && start.find('\0') != start.npos))
    return FileFormat::kParquet;
  return is_safetensors(path) ? FileFormat::kSampleShard : FileFormat::kText;
}

void refuse_changed_file(const std::string& path, const char* how) {
  throw InputError(fmt::format(
      "{} has {} since the job started. The same command resumes the job once the rows that it has "
      "trained on are as they were",
      printable(path), how));
}

}  // namespace tbe
