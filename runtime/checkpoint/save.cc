#include <fmt/format.h>
#include <sys/resource.h>

#include <cstring>
#include <sstream>

#include "base/output.h"
#include "base/temporary.h"
#include "base/text.h"
#include "monitoring/families.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// Fills in the manifest's arrays. The widest types come first, so that each array starts at a
// multiple of its type's size, as programs that map the file need.
void lay_out(Snapshot& snapshot, int ranks) {
  std::ranges::stable_sort(snapshot.arrays, std::greater(),
                           [](const LiveArray& array) { return size_of(array.shape.type); });
  for (const LiveArray& array : snapshot.arrays) {
    StoredArray& stored = snapshot.manifest.arrays.emplace_back(array.shape);
    if (stored.plan.is_replicated())
      stored.plan = {stored.plan.rows, stored.plan.columns, {stored.plan.owner_of(0)}};
    stored.chunk_rows = std::max<int64_t>(1, snapshot.chunk_bytes / stored.row_bytes());
  }
  snapshot.manifest.files.resize(ranks);
}

// A value is an infinity or a NaN if all bits of its exponent are set.
template <class Bits>
bool lacks_full_exponent(std::span<const char> bytes, Bits exponent) {
  Bits found = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof(bits));
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found == 0;
}

bool is_finite(std::span<const char> bytes, Dtype type) {
  if (type == Dtype::kF32) return lacks_full_exponent<uint32_t>(bytes, 0x7f800000);
  if (type != Dtype::kF16 && type != Dtype::kBf16) return true;
  return lacks_full_exponent<uint16_t>(bytes, type == Dtype::kF16 ? 0x7c00 : 0x7f80);
}

// Deleting large files takes long, and the other ranks wait meanwhile.
void empty_temporary(Peers& peers, std::optional<TemporaryFolder>& temporary) {
  peers.work_at_length("save", [&](const Peers::Progress& progress) {
    if (!temporary) return;
    for (const std::string& checkpoint : names_in(temporary->path())) {
      for (const std::string& file : names_in(temporary->path() / checkpoint)) {
        std::error_code ignored;
        fs::remove(temporary->path() / checkpoint / file, ignored);
        progress();
      }
    }
    temporary.reset();
  });
}

// Fills in the manifest's files, and marks it if a value is not finite.
void write_files(Context& context, const fs::path& folder, Snapshot& snapshot) {
  Peers& peers = context.peers();
  Manifest& manifest = snapshot.manifest;
  std::unique_ptr<RankWriter> writer;
  peers.agree("save", [&] {
    expect_shared(folder, context.exchange().timeout_seconds());
    writer = std::make_unique<RankWriter>(folder, manifest, peers.rank());
  });
  RowMover mover(context.device());
  const std::vector chunks = writer->layout().list_chunks(manifest);
  peers.work_through("save", chunks.size(), [&](size_t i) {
    const auto [array, index] = chunks[i];
    const StoredArray& stored = manifest.arrays[array];
    const int shard = writer->layout().places[array].shard;
    const LiveArray& live = snapshot.arrays[array];
    const Slice wanted{index * stored.chunk_rows, stored.rows_in(shard, index)};
    const std::span<const char> rows =
        live.fetch ? live.fetch(mover, wanted)
                   : mover.fetch(live.place_of(wanted, {0, stored.plan.width_of(shard)}));
    writer->append(rows);
    manifest.suspect = manifest.suspect || !is_finite(rows, stored.type);
  });
  manifest.suspect = peers.any(manifest.suspect);
  StoredFile own;
  peers.agree("save", [&] { own = writer->finish(); });
  const std::vector all = peers.gather(fmt::format("{} {}", own.bytes, own.checksum));
  for (size_t rank = 0; rank < all.size(); ++rank)
    std::istringstream(all[rank]) >> manifest.files[rank].bytes >> manifest.files[rank].checksum;
}

// A checkpoint that is on the disk, under a name that no reader takes.
struct Uncommitted {
  Manifest manifest;
  fs::path path;
  /// Only rank 0 has these two.
  std::optional<CheckpointDirectory> directory;
  std::optional<TemporaryFolder> temporary;
};

void write_snapshot(Context& context, Snapshot snapshot, const fs::path& folder,
                    KnownCheckpoints& known, Uncommitted& written) {
  Peers& peers = context.peers();
  lay_out(snapshot, peers.size());
  peers.on_first_rank("save", [&] {
    refuse_other_model(written.directory.emplace(known.list(folder)), snapshot.manifest);
    written.directory->remove_stale_temporaries();
    make_folders(folder);
    written.path = written.temporary.emplace(folder).path().filename() / "new";
    make_folders(folder / written.path);
  });
  written.path = folder / peers.broadcast(written.path);
  write_files(context, written.path, snapshot);
  written.manifest = std::move(snapshot.manifest);
}

Saved commit(Peers& peers, Uncommitted& written, const fs::path& folder, KnownCheckpoints& known,
             Retention retention) {
  auto& [manifest, unfinished, directory, temporary] = written;
  fs::path path;
  std::vector<fs::path> listed;
  peers.on_first_rank("save", [&] {
    write_new_file(unfinished / kManifestName, to_text(manifest));
    sync_folder(unfinished);
    path = directory->publish(unfinished, manifest.step);
    known.note(path, manifest);
    if (directory->named_like_checkpoints() > retention.latest) listed = directory->checkpoints();
  });

  Saved saved{{folder / peers.broadcast(path.filename()), std::move(manifest)}};
  try {
    saved.warnings = retire_checkpoints(peers, folder, std::move(listed), saved.checkpoint.manifest,
                                        retention, known, unfinished.parent_path());
  } catch (const SystemError& error) {
    if (!error.on_every_rank()) throw;
    saved.warnings = {fmt::format("an earlier checkpoint was not deleted: {}", error.what())};
  }
  empty_temporary(peers, temporary);
  if (directory && directory->named_like_checkpoints() <= retention.latest)
    known.keep_listing(std::move(*directory));
  return saved;
}

}  // namespace

void check_room_for_checkpoint(Peers& peers, Snapshot snapshot, const fs::path& folder) {
  lay_out(snapshot, peers.size());
  const Manifest& manifest = snapshot.manifest;
  peers.agree("start-up", [&] {
    const int64_t own = RankLayout(manifest, peers.rank()).bytes;
    if (rlimit limit{};
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(own, limit.rlim_cur)) {
      throw ConfigError(fmt::format(
          "a checkpoint needs a file of {}, and files may have {} here: raise ulimit -f",
          format_bytes(static_cast<double>(own)),
          format_bytes(static_cast<double>(limit.rlim_cur))));
    }
    if (peers.rank() > 0) return;
    CheckpointDirectory(folder).remove_stale_temporaries();
    double needed = 0;
    for (const StoredArray& array : manifest.arrays)
      needed += static_cast<double>(array.plan.rows * array.row_bytes());
    std::error_code unknown;
    const fs::space_info disk =
        fs::space(fs::exists(folder) ? folder : folder.parent_path(), unknown);
    // Some network file systems state no size.
    if (unknown || disk.capacity == 0 || needed <= static_cast<double>(disk.available)) return;
    throw ConfigError(fmt::format(
        "a checkpoint takes {}, and the disk of {} has {} free: make room, or put the run on "
        "another disk",
        format_bytes(needed), quote(folder.string()),
        format_bytes(static_cast<double>(disk.available))));
  });
}

Saved save_checkpoint(Context& context, Snapshot snapshot, const fs::path& folder,
                      KnownCheckpoints& known, Retention retention) {
  Registry& metrics = context.metrics();
  const auto begin = snapshot.begun;
  try {
    Uncommitted written;
    write_snapshot(context, std::move(snapshot), folder, known, written);
    Saved saved = commit(context.peers(), written, folder, known, retention);
    metrics.series(families::kCheckpoints, {0.1, 1, 3, 10, 30, 100, 300, 1000})
        .Observe(std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count());
    metrics.reset(families::kCheckpointAge);
    return saved;
  } catch (const std::exception&) {
    metrics.series(families::kCheckpointFailures).Increment();
    throw;
  }
}

}  // namespace tbe
