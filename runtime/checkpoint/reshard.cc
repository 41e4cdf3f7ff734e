// The members of a team (see Remap) take turns to read the chunks that are theirs.

#include "runtime/checkpoint/reshard.h"

#include <cstring>

#include "kernels/cpu/thread_pool.h"
#include "runtime/checkpoint/rank_file.h"
#include "runtime/comm/subgroup.h"

namespace tbe {
namespace {

// An array as this rank sees it.
struct Transfer {
  const LiveArray* live;
  const StoredArray* stored;
  size_t index;
  /// This rank's shard.
  int own;
  Remap remap{stored->plan.row_map(), live->shape.plan.row_map()};

  Slice team() const { return remap.team_of(own); }
  /// The team's chunks, with the empty ones that some shards end in.
  int64_t chunks() const { return remap.sources_of(own).count * stored->chunks_of(0); }
};

struct Piece {
  const Transfer* transfer;
  int shard;
  int64_t chunk;

  /// Chunk `number` of this rank's team.
  static Piece of_team(const Transfer& transfer, int64_t number) {
    const int64_t each = transfer.stored->chunks_of(0);
    return {&transfer, static_cast<int>(transfer.remap.sources_of(transfer.own)[number / each]),
            number % each};
  }

  RankLayout::Chunk place() const { return {transfer->index, chunk}; }
  int64_t rows() const { return transfer->stored->rows_in(shard, chunk); }
  int file() const { return transfer->stored->plan.owner_of(shard); }
  int64_t array_row(int64_t i) const {
    return transfer->stored->plan.shard(shard).rows[chunk * transfer->stored->chunk_rows + i];
  }
  Slice destination(int64_t i) const {
    return transfer->remap.destination(array_row(i), rows() - i);
  }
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
  void read_alone(std::vector<Piece> runs) {
    std::ranges::stable_sort(runs, {}, &Piece::file);
    peers_.work_through("load", runs.size(), [&](size_t i) {
      open(runs[i]);
      if (i + 1 < runs.size() && runs[i + 1].file() == file_->rank())
        file_->read_ahead(runs[i + 1].place(), kRunChunks);
      read_run(runs[i]);
    });
  }

  void read_as_team(const Transfer& transfer) {
    std::vector<int> ranks(transfer.team().count);
    for (int i = 0; i < std::ssize(ranks); ++i)
      ranks[i] = transfer.live->shape.plan.owner_of(static_cast<int>(transfer.team()[i]));
    Peers team(std::make_shared<Subgroup>(*peers_.communicator(), ranks));
    for (int64_t first = 0; first < transfer.chunks(); first += team.size()) {
      const int64_t number = first + team.rank();
      std::vector<std::string> parts(team.size());
      peers_.agree("load", [&] {
        const Piece piece = Piece::of_team(transfer, number);
        if (number >= transfer.chunks() || piece.rows() == 0) return;
        open(piece);
        file_->read_chunk(piece.place(), buffer_for(piece, 0));
        if (stores_) deal(piece, parts);
      });
      if (!stores_) continue;
      for (const std::string& part : team.exchange(std::move(parts))) {
        if (!part.empty()) store(*transfer.live, part);
      }
    }
  }

 private:
  char* buffer_for(const Piece& piece, int thread) {
    std::vector<char>& buffer = buffers_[thread];
    buffer.resize(
        std::max<size_t>(buffer.size(), piece.rows() * piece.transfer->stored->row_bytes()));
    return buffer.data();
  }

  void open(const Piece& piece) {
    if (!file_ || file_->rank() != piece.file())
      file_ = std::make_unique<RankReader>(checkpoint_.path, checkpoint_.manifest, piece.file());
  }

  void read_run(const Piece& first) {
    const LiveArray& array = *first.transfer->live;
    const int64_t count =
        std::min(kRunChunks, first.transfer->stored->chunks_of(first.shard) - first.chunk);
    std::array<std::exception_ptr, kRunChunks> failures;
    const auto read = [&](int64_t i, int thread) {
      const Piece piece{first.transfer, first.shard, first.chunk + i};
      const Slice rows = piece.destination(0);
      try {
        file_->read_chunk(piece.place(),
                          stores_ ? mover_.room_for(array, rows) : buffer_for(piece, thread));
        if (stores_) mover_.store(array, rows);
      } catch (const std::exception&) {
        failures[i] = std::current_exception();
      }
    };
    if (!stores_ || mover_.in_place(array, first.destination(0))) {
      threads_.run(count, read);
    } else {
      for (int64_t i = 0; i < count; ++i) read(i, 0);
    }
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  // A part is a Slice, and then those rows.
  void deal(const Piece& piece, std::vector<std::string>& parts) const {
    const Remap& remap = piece.transfer->remap;
    const int64_t width = piece.transfer->stored->row_bytes();
    const int64_t members = std::ssize(parts);
    for (int64_t first = 0; first < std::min(members, piece.rows()); ++first) {
      const Slice rows = piece.destination(first);
      std::string& part = parts[remap.place_in_team(remap.to.locate(piece.array_row(first)).shard)];
      part.reserve(sizeof(rows) + rows.count * width);
      part.append(reinterpret_cast<const char*>(&rows), sizeof(rows));
      for (int64_t i = 0; i < rows.count; ++i)
        part.append(buffers_[0].data() + (first + i * members) * width, width);
    }
  }

  void store(const LiveArray& array, const std::string& part) {
    Slice rows;
    std::memcpy(&rows, part.data(), sizeof(rows));
    part.copy(mover_.room_for(array, rows), std::string::npos, sizeof(rows));
    mover_.store(array, rows);
  }

  Peers& peers_;
  const Checkpoint& checkpoint_;
  bool stores_;
  RowMover mover_;
  std::unique_ptr<RankReader> file_;
  cpu::ThreadPool threads_;
  std::vector<std::vector<char>> buffers_;
};

}  // namespace

void read_arrays(Context& context, const Checkpoint& checkpoint,
                 const std::vector<LiveArray>& arrays, bool stores) {
  std::vector<Transfer> transfers;
  for (const LiveArray& live : arrays) {
    const auto index = static_cast<size_t>(checkpoint.manifest.find(live.shape.name));
    if (const std::optional<ShardPlan> own = live.shape.plan.shard_on(context.rank()))
      transfers.push_back({&live, &checkpoint.manifest.arrays.at(index), index, own->index});
  }
  std::ranges::sort(transfers, {}, &Transfer::index);
  std::vector<Piece> runs;
  for (const Transfer& transfer : transfers) {
    if (transfer.team().count > 1) continue;
    for (int64_t number = 0; number < transfer.chunks(); ++number) {
      if (const Piece piece = Piece::of_team(transfer, number);
          piece.rows() > 0 && piece.chunk % Resharder::kRunChunks == 0)
        runs.push_back(piece);
    }
  }
  Resharder resharder(context, checkpoint, stores);
  resharder.read_alone(std::move(runs));
  // Only an array that is split by rows has a larger team, and then every rank has a shard of it.
  for (const Transfer& transfer : transfers) {
    if (transfer.team().count > 1) resharder.read_as_team(transfer);
  }
}

}  // namespace tbe
