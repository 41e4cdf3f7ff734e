#include <fmt/format.h>

#include <sstream>

#include "config/hyperparameters.h"
#include "config/text.h"
#include "monitoring/families.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/rank_file.h"
#include "runtime/checkpoint/shelf.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

Manifest describe(Step& step, const SaveOptions& options) {
  const Config& config = step.config();
  const std::vector<Clock> clocks = step.tables().clocks().read();
  Manifest manifest{.step = options.step.value_or(clocks.front().step),
                    .time = utc_now(),
                    .optimizer = config.optimizer.type,
                    .global_decay = has_stamps(config.optimizer),
                    .gate = step.screen().read_gate(),
                    .changes = options.changes,
                    .trainer = options.trainer,
                    .files = std::vector<StoredFile>(step.context().ranks())};
  for (size_t t = 0; t < clocks.size(); ++t) {
    const TableConfig& table = config.tables[t];
    manifest.tables.push_back({table.name, table.rows, table.dim, table.precision, clocks[t]});
  }
  return manifest;
}

// What cannot be deleted now is tried again by the next save.
void delete_drafts(Peers& peers, const fs::path& shelf) {
  std::vector<fs::path> litter;
  peers.on_first_rank("save", [&] { litter = litter_in(shelf); });
  peers.work_through("save", litter.size(), [&](size_t i) {
    std::error_code ignored;
    fs::remove_all(litter[i], ignored);
  });
}

// Fills in the manifest's files.
void write_files(Step& step, const fs::path& draft, const std::vector<LiveArray>& arrays,
                 Manifest& manifest) {
  Peers& peers = step.context().peers();
  std::unique_ptr<RankWriter> writer;
  peers.agree("save", [&] {
    expect_shared(draft, step.config().runtime.timeout_seconds);
    writer = std::make_unique<RankWriter>(draft, manifest, peers.rank());
  });
  RowMover mover(step.context());
  const std::vector chunks = writer->layout().list_chunks(manifest);
  peers.work_through("save", chunks.size(), [&](size_t i) {
    const auto [array, index] = chunks[i];
    const StoredArray& stored = manifest.arrays[array];
    const int shard = writer->layout().places[array].shard;
    writer->append(
        mover.fetch(arrays[array], {index * stored.chunk_rows, stored.rows_in(shard, index)}));
  });
  StoredFile own;
  peers.agree("save", [&] { own = writer->finish(); });
  const std::vector all = peers.gather(fmt::format("{} {}", own.bytes, own.checksum));
  for (size_t rank = 0; rank < all.size(); ++rank)
    std::istringstream(all[rank]) >> manifest.files[rank].bytes >> manifest.files[rank].checksum;
}

Checkpoint save(Step& step, const fs::path& shelf, const SaveOptions& options) {
  Peers& peers = step.context().peers();
  step.tables().flush(false);
  std::vector<LiveArray> arrays = arrays_of(step);
  arrays.insert(arrays.end(), options.arrays.begin(), options.arrays.end());
  // So each starts at a multiple of its type's size, as programs that map the file need.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const LiveArray& array) { return size_of(array.shape.type); });
  Manifest manifest = describe(step, options);
  for (const LiveArray& array : arrays) {
    manifest.arrays.emplace_back(array.shape).chunk_rows =
        std::max<int64_t>(1, options.chunk_bytes / array.shape.row_bytes());
  }

  delete_drafts(peers, shelf);
  std::string name;
  try {
    peers.on_first_rank("save", [&] { name = make_draft(shelf).filename(); });
    const fs::path draft = shelf / peers.broadcast(name);
    write_files(step, draft, arrays, manifest);
    peers.on_first_rank("save", [&] {
      replace_text(draft / kManifestName, to_text(manifest));
      name = publish(draft, manifest.step).filename();
      retire(shelf, options.keep);
    });
  } catch (const Error& error) {
    if (error.on_every_rank()) delete_drafts(peers, shelf);
    throw;
  }
  delete_drafts(peers, shelf);
  return {shelf / peers.broadcast(name), std::move(manifest)};
}

}  // namespace

Checkpoint save_checkpoint(Step& step, const fs::path& shelf, const SaveOptions& options) {
  Registry& metrics = step.context().metrics();
  const auto begin = std::chrono::steady_clock::now();
  try {
    Checkpoint saved = save(step, shelf, options);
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
