#include "runtime/checkpoint/saver.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <map>
#include <sstream>

#include "base/output.h"
#include "base/temporary.h"
#include "base/text.h"
#include "monitoring/families.h"
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/shard_writer.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

// A whole save is copied only if it is this small, since it would double the tables' memory.
constexpr int64_t kMostCopiedWhole = 256 << 20;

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

bool has_patches(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.arrays,
                             [](const LiveArray& array) { return array.shape.patch.has_value(); });
}

// Some network file systems state no size.
int64_t free_bytes(const fs::path& folder) {
  std::error_code unknown;
  const fs::space_info disk =
      fs::space(fs::exists(folder) ? folder : folder.parent_path(), unknown);
  return unknown || disk.capacity == 0
             ? INT64_MAX
             : static_cast<int64_t>(std::min<uintmax_t>(disk.available, INT64_MAX));
}

// Deleting large files takes long.
void empty_temporary(std::unique_ptr<TemporaryFolder> temporary, const Peers::Progress& progress) {
  if (!temporary) return;
  for (const std::string& checkpoint : names_in(temporary->path())) {
    for (const std::string& file : names_in(temporary->path() / checkpoint)) {
      std::error_code ignored;
      fs::remove(temporary->path() / checkpoint / file, ignored);
      progress();
    }
  }
}

}  // namespace

int64_t Snapshot::whole_bytes() const {
  int64_t sum = 0;
  for (const LiveArray& array : arrays) sum += array.shape.plan.rows * array.shape.row_bytes();
  return sum;
}

int64_t Snapshot::bytes() const {
  std::map<std::string_view, const TablePlan*> plans;
  for (const LiveArray& array : arrays) plans[array.shape.name] = &array.shape.plan;
  int64_t sum = 0;
  for (const LiveArray& array : arrays) {
    const StoredArray& shape = array.shape;
    const TablePlan& listed = shape.patch ? *plans.at(shape.patch->changed) : shape.plan;
    // Each slice lists the same rows.
    const bool is_of_slices = shape.patch && shape.plan.row_map().shards == 1;
    sum += listed.rows / (is_of_slices ? listed.shard_count() : 1) * shape.row_bytes();
  }
  return sum;
}

// A checkpoint on its way to the disk, under a name that no reader takes.
class Saver::Save {
 public:
  Save(Saver& saver, Snapshot snapshot, fs::path folder)
      : context_(saver.context_),
        peers_(context_.peers()),
        known_(saver.known_),
        snapshot_(std::move(snapshot)),
        folder_(std::move(folder)),
        parent_(std::exchange(saver.latest_, std::nullopt)) {
    if (!has_patches(snapshot_)) parent_.reset();
    if (parent_) snapshot_.manifest.layers = parent_->layers;
    lay_out(snapshot_, peers_.size());
  }

  void start(double spare_bytes) {
    const fs::path parent = parent_ ? parent_->path : fs::path();
    peers_.on_first_rank("save", [&] {
      refuse_other_model(directory_.emplace(known_.list(folder_)), snapshot_.manifest);
      directory_->remove_stale_temporaries();
      make_folders(folder_);
      temporary_ = std::make_unique<TemporaryFolder>(folder_);
      unfinished_ = temporary_->path().filename() / "new";
      make_folders(folder_ / unfinished_);
      link_layers(parent, folder_ / unfinished_, snapshot_.manifest, kManifestName);
    });
    unfinished_ = folder_ / peers_.broadcast(unfinished_);
    peers_.agree("save", [&] {
      expect_shared(unfinished_, context_.exchange().timeout_seconds());
      writer_ = std::make_unique<ShardWriter>(context_, snapshot_, unfinished_, parent);
    });
    is_behind_ = static_cast<double>(writer_->bytes()) < spare_bytes &&
                 (parent_ || writer_->bytes() <= kMostCopiedWhole);
    peers_.work_at_length("save", [&](const Peers::Progress& progress) {
      is_behind_ ? writer_->write_behind(progress) : writer_->write(progress);
    });
  }

  bool is_writing() const { return writer_->is_writing(); }
  std::chrono::steady_clock::time_point begun() const { return snapshot_.begun; }

  Saved finish(Retention retention, std::future<void>& deleting) {
    Saved saved = commit(retention);
    const bool keeps_all = directory_ && directory_->named_like_checkpoints() <= retention.latest;
    peers_.work_at_length("save", [&](const Peers::Progress& progress) {
      if (!is_behind_ || !temporary_ || keeps_all)
        return empty_temporary(std::move(temporary_), progress);
      deleting = std::async(std::launch::async, empty_temporary, std::move(temporary_), [] {});
    });
    if (keeps_all) known_.keep_listing(std::move(*directory_));
    return saved;
  }

  // All patches together may take half the bytes of their base, which bounds the disk that a
  // checkpoint takes and the time to load it.
  std::optional<Latest> as_parent(const Checkpoint& saved) const {
    const Manifest& manifest = saved.manifest;
    if (!can_link_ || manifest.suspect || manifest.layers.size() == kMaxLayers) return std::nullopt;
    Latest latest{saved.path, snapshot_.serial, manifest.layers, snapshot_.whole_bytes(),
                  parent_ ? parent_->room - manifest.bytes() : snapshot_.whole_bytes() / 2};
    latest.layers.push_back(manifest.checksum);
    return latest;
  }

 private:
  Manifest gather_files() {
    peers_.work_at_length("save",
                          [&](const Peers::Progress& progress) { writer_->wait(progress); });
    Manifest manifest = snapshot_.manifest;
    const StoredFile own = writer_->file();
    const std::vector all =
        peers_.gather(fmt::format("{} {} {:d}", own.bytes, own.checksum, writer_->is_finite()));
    for (size_t rank = 0; rank < all.size(); ++rank) {
      bool is_finite = false;
      std::istringstream(all[rank]) >> manifest.files[rank].bytes >>
          manifest.files[rank].checksum >> is_finite;
      manifest.suspect = manifest.suspect || !is_finite;
    }
    return manifest;
  }

  Saved commit(Retention retention) {
    Manifest manifest = gather_files();
    std::string answer;
    std::vector<fs::path> listed;
    peers_.on_first_rank("save", [&] {
      write_new_file(unfinished_ / kManifestName, to_text(manifest));
      sync_folder(unfinished_);
      std::error_code no_links;
      fs::create_hard_link(unfinished_ / kManifestName, temporary_->path() / "link", no_links);
      const fs::path path = directory_->publish(unfinished_, manifest.step);
      known_.note(path, Soundness::of(manifest));
      if (directory_->named_like_checkpoints() > retention.latest)
        listed = directory_->checkpoints();
      answer = fmt::format("{} {} {:d}", path.filename().string(), manifest.checksum, !no_links);
    });
    std::string name;
    std::istringstream(peers_.broadcast(answer)) >> name >> manifest.checksum >> can_link_;

    Saved saved{{folder_ / name, std::move(manifest)}};
    try {
      saved.warnings =
          retire_checkpoints(peers_, folder_, std::move(listed), saved.checkpoint.manifest,
                             retention, known_, unfinished_.parent_path());
    } catch (const SystemError& error) {
      if (!error.on_every_rank()) throw;
      saved.warnings = {fmt::format("an earlier checkpoint was not deleted: {}", error.what())};
    }
    return saved;
  }

  Context& context_;
  Peers& peers_;
  KnownCheckpoints& known_;
  Snapshot snapshot_;
  fs::path folder_;
  std::optional<Latest> parent_;
  fs::path unfinished_;
  /// Only rank 0 has these two.
  std::optional<CheckpointDirectory> directory_;
  std::unique_ptr<TemporaryFolder> temporary_;
  std::unique_ptr<ShardWriter> writer_;
  bool is_behind_ = false;
  bool can_link_ = false;
};

Saver::Saver(Context& context) : context_(context) {}

Saver::~Saver() = default;

// The disk must still have room for a whole save afterwards, or no later save could free any.
Parent Saver::parent(const fs::path& folder) {
  if (deleting_.valid()) deleting_.wait();
  int64_t room = 0;
  context_.peers().on_first_rank("save", [&] {
    if (!latest_ || latest_->path != folder / latest_->path.filename()) return;
    if (const std::optional known = known_.find(latest_->path);
        known && known->base == latest_->layers.front())
      room = std::min(latest_->room, free_bytes(folder) - latest_->whole_bytes);
  });
  room = std::stoll(context_.peers().broadcast(std::to_string(room)));
  return latest_ && room > 0 ? Parent{latest_->serial, room} : Parent();
}

template <class Function>
auto Saver::counting_failures(const Function& work) {
  try {
    return work();
  } catch (const std::exception&) {
    save_.reset();
    context_.metrics().series(families::kCheckpointFailures).Increment();
    throw;
  }
}

void Saver::start(Snapshot snapshot, const fs::path& folder, double spare_bytes) {
  if (deleting_.valid()) deleting_.wait();
  save_ = std::make_unique<Save>(*this, std::move(snapshot), folder);
  counting_failures([&] { save_->start(spare_bytes); });
}

bool Saver::is_writing() const { return save_ && save_->is_writing(); }

Saved Saver::finish(Retention retention) {
  Saved saved = counting_failures([&] { return save_->finish(retention, deleting_); });
  const std::unique_ptr<Save> save = std::move(save_);
  latest_ = save->as_parent(saved.checkpoint);
  Registry& metrics = context_.metrics();
  metrics.series(families::kCheckpoints, {0.1, 1, 3, 10, 30, 100, 300, 1000})
      .Observe(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - save->begun()).count());
  metrics.reset(families::kCheckpointAge);
  return saved;
}

Saved Saver::save(Snapshot snapshot, const fs::path& folder, Retention retention) {
  start(std::move(snapshot), folder, 0);
  return finish(retention);
}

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
    const int64_t available = free_bytes(folder);
    if (snapshot.whole_bytes() <= available) return;
    throw ConfigError(fmt::format(
        "a checkpoint takes {}, and the disk of {} has {} free: make room, or put the run on "
        "another disk",
        format_bytes(static_cast<double>(snapshot.whole_bytes())), quote(folder.string()),
        format_bytes(static_cast<double>(available))));
  });
}

}  // namespace tbe
