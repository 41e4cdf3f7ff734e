// The fixture's checkpoint, with the input as one of its files. A manifest gets its checksum put
// right, or nothing else would be reached.

#include <fmt/format.h>

#include "base/files.h"
#include "runtime/checkpoint/export.h"
#include "tests/fuzz/fuzz.h"

namespace tbe::test {

void fuzz(const std::string& input, const Scratch& scratch) {
  namespace fs = std::filesystem;
  const bool is_manifest = input.starts_with('{');
  const fs::path folder = scratch.path(is_manifest ? "a" : "b");
  if (!fs::exists(folder)) fs::copy(TBE_CHECKPOINT, folder);
  std::string bytes = input;
  constexpr std::string_view kKey = R"("checksum": ")";
  if (const size_t at = bytes.find(kKey); is_manifest && at != std::string::npos) {
    bytes.replace(at + kKey.size(), 16, 16, '0');
    bytes.replace(at + kKey.size(), 16, fmt::format("{:016x}", checksum_of(bytes)));
  }
  scratch.write(folder / (is_manifest ? kManifestName : "rank-00000.safetensors"), bytes);
  OutputFile exported(scratch.path("exported"), {"an export", is_export});
  export_tables(open_checkpoint(folder), exported);
}

}  // namespace tbe::test
