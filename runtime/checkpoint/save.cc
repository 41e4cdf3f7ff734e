#include <fmt/format.h>
#include <sys/resource.h>

#include <cstring>
#include <sstream>

#include "base/output.h"
#include "base/temporary.h"
#include "base/text.h"
#include "config/hyperparameters.h"
#include "monitoring/families.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

Manifest describe(Step& step, const SaveOptions& options, const std::vector<LiveArray>& arrays) {
  const Config& config = step.config();
  const std::vector<Clock> clocks = step.tables().clocks().read();
  const SkipFlag skip_flag = step.gradient_check().read_skip_flag();
  Manifest manifest{.step = options.step.value_or(step.gradient_check().updates()),
                    .time = utc_now(),
                    .optimizer = config.optimizer.type,
                    .global_decay = has_stamps(config.optimizer),
                    .suspect = options.suspect.value_or(skip_flag.in_a_row > 0),
                    .skip_flag = skip_flag,
                    .changes = options.changes,
                    .notes = options.notes,
                    .trainer = options.trainer,
                    .files = std::vector<StoredFile>(step.context().ranks())};
  for (size_t t = 0; t < clocks.size(); ++t) {
    const TableConfig& table = config.tables[t];
    manifest.tables.push_back({table.name, table.rows, table.dim, table.precision, clocks[t]});
  }
  for (const LiveArray& array : arrays) {
    manifest.arrays.emplace_back(array.shape).chunk_rows =
        std::max<int64_t>(1, options.chunk_bytes / array.shape.row_bytes());
  }
  return manifest;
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
void write_files(Step& step, const fs::path& folder, const std::vector<LiveArray>& arrays,
                 Manifest& manifest) {
  Peers& peers = step.context().peers();
  std::unique_ptr<RankWriter> writer;
  peers.agree("save", [&] {
    expect_shared(folder, step.config().runtime.timeout_seconds);
    writer = std::make_unique<RankWriter>(folder, manifest, peers.rank());
  });
  RowMover mover(step.context());
  const std::vector chunks = writer->layout().list_chunks(manifest);
  peers.work_through("save", chunks.size(), [&](size_t i) {
    const auto [array, index] = chunks[i];
    const StoredArray& stored = manifest.arrays[array];
    const int shard = writer->layout().places[array].shard;
    const std::span<const char> rows =
        mover.fetch(arrays[array], {index * stored.chunk_rows, stored.rows_in(shard, index)});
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

// So each starts at a multiple of its type's size, as programs that map the file need.
std::vector<LiveArray> all_arrays(Step& step, const std::vector<LiveArray>& others) {
  std::vector<LiveArray> arrays = arrays_of(step);
  arrays.insert(arrays.end(), others.begin(), others.end());
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const LiveArray& array) { return size_of(array.shape.type); });
  return arrays;
}

Saved save(Step& step, const fs::path& folder, KnownCheckpoints& known,
           const SaveOptions& options) {
  Peers& peers = step.context().peers();
  step.tables().flush(false);
  const std::vector<LiveArray> arrays = all_arrays(step, options.arrays);
  Manifest manifest = describe(step, options, arrays);

  // These two are rank 0's.
  std::optional<CheckpointDirectory> directory;
  std::optional<TemporaryFolder> temporary;
  fs::path unfinished;
  peers.on_first_rank("save", [&] {
    refuse_other_model(directory.emplace(known.list(folder)), manifest);
    directory->remove_stale_temporaries();
    make_folders(folder);
    unfinished = temporary.emplace(folder).path().filename() / "new";
    make_folders(folder / unfinished);
  });
  unfinished = folder / peers.broadcast(unfinished);
  write_files(step, unfinished, arrays, manifest);
  fs::path path;
  std::vector<fs::path> listed;
  peers.on_first_rank("save", [&] {
    write_new_file(unfinished / kManifestName, to_text(manifest));
    sync_folder(unfinished);
    path = directory->publish(unfinished, manifest.step);
    known.note(path, manifest);
    if (directory->named_like_checkpoints() > options.keep) listed = directory->checkpoints();
  });

  Saved saved{{folder / peers.broadcast(path.filename()), std::move(manifest)}};
  try {
    saved.warnings = retire_checkpoints(peers, folder, std::move(listed), saved.checkpoint.manifest,
                                        options.keep, known, unfinished.parent_path());
  } catch (const SystemError& error) {
    if (!error.on_every_rank()) throw;
    saved.warnings = {fmt::format("an earlier checkpoint was not deleted: {}", error.what())};
  }
  empty_temporary(peers, temporary);
  if (directory && directory->named_like_checkpoints() <= options.keep)
    known.keep_listing(std::move(*directory));
  return saved;
}

}  // namespace

void check_room_for_checkpoint(Step& step, const fs::path& folder,
                               const std::vector<LiveArray>& arrays) {
  Peers& peers = step.context().peers();
  const Manifest manifest = describe(step, {}, all_arrays(step, arrays));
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
      needed += static_cast<double>(array.rows * array.row_bytes());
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

Saved save_checkpoint(Step& step, const fs::path& folder, KnownCheckpoints& known,
                      const SaveOptions& options) {
  Registry& metrics = step.context().metrics();
  const auto begin = std::chrono::steady_clock::now();
  try {
    Saved saved = save(step, folder, known, options);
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
