// A *team* is the ranks that need the rows of the same stored shards. Its members take turns to
// read those shards' chunks, and deal them out. A replica is a team of its own.

#include "runtime/checkpoint/reshard.h"

#include <cstring>

#include "kernels/cpu/thread_pool.h"
#include "runtime/checkpoint/chain.h"
#include "runtime/comm/subgroup.h"

namespace tbe {
namespace {

// An array as this rank sees it.
struct Transfer {
  const LiveArray* live;
  const StoredArray* stored;
  size_t index;
  /// This rank's shard, or 0 if it has none.
  int own;
  bool has_shard;

  const TablePlan& from() const { return stored->plan; }
  const TablePlan& to() const { return live->shape.plan; }
  Remap remap() const { return {from().row_map(), to().row_map()}; }
  bool keeps_columns() const { return from().column_map().slices == to().column_map().slices; }

  /// The live shards of the team, and the stored ones that it reads.
  Slice team() const { return !to().is_sliced() ? remap().team_of(own) : slices_of(to()); }
  Slice sources() const { return !from().is_sliced() ? sources_of_rows() : slices_of(from()); }
  /// The team's chunks, with the empty ones that some shards end in.
  int64_t chunks() const { return sources().count * stored->chunks_of(0); }
  /// If so, each chunk goes into this rank's shard as it is.
  bool is_straight() const { return team().count == 1 && keeps_columns(); }

 private:
  Slice slices_of(const TablePlan& plan) const {
    return keeps_columns() ? Slice{own, 1} : Slice{0, plan.shard_count()};
  }
  Slice sources_of_rows() const { return remap().sources_of(to().is_sliced() ? 0 : own); }
};

struct Chunk {
  const Transfer* transfer;
  int shard;
  int64_t index;

  /// Chunk `number` of this rank's team.
  static Chunk of_team(const Transfer& transfer, int64_t number) {
    const int64_t each = transfer.stored->chunks_of(0);
    return {&transfer, static_cast<int>(transfer.sources()[number / each]), number % each};
  }

  RankLayout::Chunk place() const { return {transfer->index, index}; }
  int64_t rows() const { return transfer->stored->rows_in(shard, index); }
  int file() const { return transfer->from().owner_of(shard); }
  int64_t array_row(int64_t i) const {
    return transfer->from().shard(shard).rows[index * transfer->stored->chunk_rows + i];
  }
  Slice destination(int64_t i) const {
    return transfer->remap().destination(array_row(i), rows() - i);
  }
  RowPlace straight_place() const {
    return transfer->live->place_of(destination(0), {0, transfer->from().width_of(shard)});
  }
};

// What a member is dealt is a list of these, each followed by its values.
struct Parcel {
  Slice rows;
  Slice columns;
};

class Resharder {
 public:
  /// A team of one reads a *run* of so many chunks at a time, on up to so many threads.
  static constexpr int64_t kRunChunks = 16;
  static constexpr int kMostThreads = 8;

  Resharder(Context& context, const Checkpoint& checkpoint, bool stores)
      : peers_(context.peers()),
        checkpoint_(checkpoint),
        stores_(stores),
        mover_(context.device()),
        threads_(std::min(kMostThreads, context.device().threads())),
        buffers_(threads_.threads()) {}

  // Takes the first chunk of each run, and goes file by file.
  void read_alone(std::vector<Chunk> runs) {
    std::ranges::stable_sort(runs, {}, &Chunk::file);
    peers_.work_through("load", runs.size(), [&](size_t i) {
      open(runs[i]);
      if (i + 1 < runs.size() && runs[i + 1].file() == file_->rank())
        file_->read_ahead(runs[i + 1].place(), kRunChunks);
      read_run(runs[i]);
    });
  }

  // All teams are equally large and have as many chunks. A rank without a shard only keeps step.
  void read_as_team(const Transfer& transfer) {
    const bool has_peers = transfer.has_shard && transfer.team().count > 1;
    std::vector<int> ranks(has_peers ? transfer.team().count : 1, peers_.rank());
    for (int i = 0; has_peers && i < std::ssize(ranks); ++i)
      ranks[i] = transfer.to().owner_of(static_cast<int>(transfer.team()[i]));
    Peers team(std::make_shared<Subgroup>(*peers_.communicator(), ranks));
    for (int64_t first = 0; first < transfer.chunks(); first += transfer.team().count) {
      const int64_t number = first + team.rank();
      std::vector<std::string> parts(team.size());
      peers_.agree("load", [&] {
        const Chunk chunk = Chunk::of_team(transfer, number);
        if (!transfer.has_shard || number >= transfer.chunks() || chunk.rows() == 0) return;
        open(chunk);
        read(chunk, buffer_for(chunk, 0));
        if (stores_) deal(chunk, parts);
      });
      if (!stores_) continue;
      for (const std::string& part : team.exchange(std::move(parts))) store(*transfer.live, part);
    }
  }

 private:
  char* buffer_for(const Chunk& chunk, int thread) {
    std::vector<char>& buffer = buffers_[thread];
    buffer.resize(
        std::max<size_t>(buffer.size(), chunk.rows() * chunk.transfer->stored->row_bytes()));
    return buffer.data();
  }

  void open(const Chunk& chunk) {
    if (!file_ || file_->rank() != chunk.file())
      file_ = std::make_unique<ChainReader>(checkpoint_, chunk.file());
  }

  void read(const Chunk& chunk, char* to) const {
    const Transfer& transfer = *chunk.transfer;
    file_->read(transfer.index, chunk.index * transfer.stored->chunk_rows, chunk.rows(), to);
  }

  void read_run(const Chunk& first) {
    const int64_t count =
        std::min(kRunChunks, first.transfer->stored->chunks_of(first.shard) - first.index);
    std::array<std::exception_ptr, kRunChunks> failures;
    const auto take = [&](int64_t i, int thread) {
      const Chunk chunk{first.transfer, first.shard, first.index + i};
      const RowPlace rows = chunk.straight_place();
      try {
        read(chunk, stores_ ? mover_.room_for(rows) : buffer_for(chunk, thread));
        if (stores_) mover_.store(rows);
      } catch (const std::exception&) {
        failures[i] = std::current_exception();
      }
    };
    if (!stores_ || mover_.in_place(first.straight_place())) {
      threads_.run(count, take);
    } else {
      for (int64_t i = 0; i < count; ++i) take(i, 0);
    }
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  void deal(const Chunk& chunk, std::vector<std::string>& parts) const {
    const Transfer& transfer = *chunk.transfer;
    const Remap remap = transfer.remap();
    const int64_t size = size_of(transfer.stored->type);
    const int64_t width = transfer.stored->row_bytes(chunk.shard);
    const int64_t turns = remap.team_of(0).count;
    for (int64_t first = 0; first < std::min(turns, chunk.rows()); ++first) {
      const Slice rows = chunk.destination(first);
      const Slice shards = transfer.to().shards_of(chunk.array_row(first));
      for (auto s = static_cast<int>(shards.first); s < shards.first + shards.count; ++s) {
        std::string& part = parts[remap.place_in_team(s)];
        for (const ColumnRun& run : transfer.from().columns_into(chunk.shard, transfer.to(), s)) {
          const Parcel parcel{rows, {run.to, run.count}};
          part.append(reinterpret_cast<const char*>(&parcel), sizeof(parcel));
          for (int64_t i = 0; i < rows.count; ++i)
            part.append(buffers_[0].data() + (first + i * turns) * width + run.from * size,
                        run.count * size);
        }
      }
    }
  }

  void store(const LiveArray& array, std::string_view part) {
    while (!part.empty()) {
      Parcel parcel;
      std::memcpy(&parcel, part.data(), sizeof(parcel));
      const RowPlace place = array.place_of(parcel.rows, parcel.columns);
      part.copy(mover_.room_for(place), place.bytes(), sizeof(parcel));
      mover_.store(place);
      part.remove_prefix(sizeof(parcel) + place.bytes());
    }
  }

  Peers& peers_;
  const Checkpoint& checkpoint_;
  bool stores_;
  RowMover mover_;
  std::unique_ptr<ChainReader> file_;
  cpu::ThreadPool threads_;
  std::vector<std::vector<char>> buffers_;
};

}  // namespace

void read_arrays(Context& context, const Checkpoint& checkpoint,
                 const std::vector<LiveArray>& arrays, bool stores) {
  std::vector<Transfer> transfers;
  for (const LiveArray& live : arrays) {
    const auto index = static_cast<size_t>(checkpoint.manifest.find(live.shape.name));
    const std::optional<ShardPlan> own = live.shape.plan.shard_on(context.rank());
    transfers.push_back({&live, &checkpoint.manifest.arrays.at(index), index, own ? own->index : 0,
                         own.has_value()});
  }
  std::ranges::sort(transfers, {}, &Transfer::index);
  std::vector<Chunk> runs;
  for (const Transfer& transfer : transfers) {
    if (!transfer.has_shard || !transfer.is_straight()) continue;
    for (int64_t number = 0; number < transfer.chunks(); ++number) {
      if (const Chunk chunk = Chunk::of_team(transfer, number);
          chunk.rows() > 0 && chunk.index % Resharder::kRunChunks == 0)
        runs.push_back(chunk);
    }
  }
  Resharder resharder(context, checkpoint, stores);
  resharder.read_alone(std::move(runs));
  for (const Transfer& transfer : transfers) {
    if (!transfer.is_straight()) resharder.read_as_team(transfer);
  }
}

}  // namespace tbe
