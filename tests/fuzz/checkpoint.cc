// The fixture's checkpoint, with the input as the manifest or the first file of one of its layers.
// The input's first byte chooses the layer. All checksums are put right, or little would be
// reached.

#include <fmt/format.h>

#include "base/files.h"
#include "runtime/checkpoint/export.h"
#include "tests/fuzz/fuzz.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;

std::string hex_of(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

// Puts the checksums of a file's chunks right, and returns that of its start.
uint64_t seal_file(std::string& bytes, const Manifest& stored) {
  const RankLayout layout(stored, 0);
  bytes.resize(stored.files[0].bytes);
  const size_t header = bytes.size() - layout.bytes;
  size_t next = header;
  for (const auto [index, chunk] : layout.list_chunks(stored)) {
    const StoredArray& array = stored.arrays[index];
    const auto [shard, offset, first_chunk] = layout.places[index];
    const uint64_t checksum = checksum_of(std::span(bytes).subspan(
        header + offset + chunk * array.chunk_rows * array.row_bytes(shard),
        array.rows_in(shard, chunk) * array.row_bytes(shard)));
    std::memcpy(&bytes[std::exchange(next, next + sizeof(checksum))], &checksum, sizeof(checksum));
  }
  return checksum_of(std::span(bytes).first(next));
}

uint64_t seal_manifest(std::string& text) {
  constexpr std::string_view kKey = R"("checksum": ")";
  const size_t at = text.find(kKey);
  if (at == std::string::npos) return 0;
  const uint64_t checksum = checksum_of(text.replace(at + kKey.size(), 16, 16, '0'));
  text.replace(at + kKey.size(), 16, hex_of(checksum));
  return checksum;
}

}  // namespace

void fuzz(const std::string& input, const Scratch& scratch) {
  static const Checkpoint fixture = open_checkpoint(TBE_CHECKPOINT);
  if (input.size() < 2) return;
  const size_t chosen = static_cast<uint8_t>(input[0]) % fixture.layers.size();
  const bool is_manifest = input[1] == '{';
  const fs::path folder = scratch.path("checkpoint");
  if (!fs::exists(folder)) fs::copy(fixture.path, folder);

  const std::vector manifests = names_by_layer(fixture.manifest, kManifestName);
  const std::vector files = names_by_layer(fixture.manifest, rank_file_name(0));
  std::vector<std::pair<uint64_t, uint64_t>> new_checksums;
  for (size_t layer = 0; layer < files.size(); ++layer) {
    const auto contents = [&](const std::string& name, bool is_input) {
      return layer == chosen && is_input ? input.substr(1) : read_text(fixture.path / name).value();
    };
    const Manifest& stored = fixture.layers[layer];
    std::string bytes = contents(files[layer], !is_manifest);
    new_checksums.emplace_back(stored.files[0].checksum, seal_file(bytes, stored));
    std::string text = contents(manifests[layer], is_manifest);
    for (const auto& [before, now] : new_checksums) {
      if (const size_t at = text.find(hex_of(before)); at != std::string::npos)
        text.replace(at, 16, hex_of(now));
    }
    new_checksums.emplace_back(stored.checksum, seal_manifest(text));
    scratch.write(folder / files[layer], bytes);
    scratch.write(folder / manifests[layer], text);
  }
  OutputFile exported(scratch.path("exported"), {"an export", is_export});
  export_tables(open_checkpoint(folder), exported,
                input[0] < 0 ? Precision::kInt8 : Precision::kFp32);
}

}  // namespace tbe::test
