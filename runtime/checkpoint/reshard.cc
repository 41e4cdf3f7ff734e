// Row i of saved shard s of n is row s + i n of its array, and goes to shard (s + i n) mod n' of
// the job's n'. With g = gcd(n, n'), the rows of s therefore go in turn to the n' / g shards that
// equal s modulo g. Those form a *team*, whose members take turns to read the chunks that are
// theirs.

#include "runtime/checkpoint/reshard.h"

#include <cstring>
#include <numeric>

#include "kernels/cpu/thread_pool.h"
#include "runtime/checkpoint/rank_file.h"

namespace tbe {
namespace {

// An array as this rank sees it.
struct Transfer {
  const LiveArray* live;
  const StoredArray* stored;
  size_t index;
  /// This rank's shard, or -1.
  int own;
  int teams;

  int team_size() const { return live->shape.plan.shards / teams; }
  /// Of a team, with the empty ones that some shards end in.
  int64_t chunks() const { return stored->plan.shards / teams * stored->chunks_of(0); }
};

struct Piece {
  const Transfer* transfer;
  int shard;
  int64_t chunk;

  /// Chunk `number` of this rank's team.
  static Piece of_team(const Transfer& transfer, int64_t number) {
    const int64_t each = transfer.stored->chunks_of(0);
    return {&transfer,
            static_cast<int>(transfer.own % transfer.teams + number / each * transfer.teams),
            number % each};
  }

  RankLayout::Chunk place() const { return {transfer->index, chunk}; }
  int64_t rows() const { return transfer->stored->rows_in(shard, chunk); }
  int64_t array_row(int64_t i) const {
    return transfer->stored->plan.row_map().table_row(
        {shard, chunk * transfer->stored->chunk_rows + i});
  }
  /// Where row i goes in its owner's shard, with the later ones that have that owner.
  RowRange destination(int64_t i) const {
    return {transfer->live->shape.plan.row_map().locate(array_row(i)).row,
            (rows() - i - 1) / transfer->team_size() + 1,
            transfer->stored->plan.shards / transfer->teams};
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
        mover_(context),
        threads_(std::min(kMostThreads, context.backend().threads())),
        buffers_(threads_.threads()) {}

  // Takes the first chunk of each run, and goes file by file.
  void read_alone(std::vector<Piece> runs) {
    std::ranges::stable_sort(runs, {}, [this](const Piece& piece) { return file_of(piece); });
    peers_.work_through("load", runs.size(), [&](size_t i) {
      open(runs[i]);
      if (i + 1 < runs.size() && file_of(runs[i + 1]) == file_->rank())
        file_->read_ahead(runs[i + 1].place(), kRunChunks);
      read_run(runs[i]);
    });
  }

  void read_as_team(const Transfer& transfer) {
    for (int64_t first = 0; first < transfer.chunks(); first += transfer.team_size()) {
      const int64_t number = first + transfer.own / transfer.teams;
      std::vector<std::string> parts(peers_.size());
      peers_.agree("load", [&] {
        const Piece piece = Piece::of_team(transfer, number);
        if (number >= transfer.chunks() || piece.rows() == 0) return;
        open(piece);
        file_->read_chunk(piece.place(), buffer_for(piece, 0));
        if (stores_) deal(piece, parts);
      });
      if (!stores_) continue;
      for (const std::string& part : peers_.exchange(std::move(parts))) {
        if (!part.empty()) store(*transfer.live, part);
      }
    }
  }

 private:
  int file_of(const Piece& piece) const {
    return piece.transfer->stored->plan.rank_of(piece.shard, checkpoint_.manifest.ranks());
  }

  char* buffer_for(const Piece& piece, int thread) {
    std::vector<char>& buffer = buffers_[thread];
    buffer.resize(
        std::max<size_t>(buffer.size(), piece.rows() * piece.transfer->stored->row_bytes()));
    return buffer.data();
  }

  void open(const Piece& piece) {
    if (!file_ || file_->rank() != file_of(piece))
      file_ = std::make_unique<RankReader>(checkpoint_.path, checkpoint_.manifest, file_of(piece));
  }

  void read_run(const Piece& first) {
    const LiveArray& array = *first.transfer->live;
    const int64_t count =
        std::min(kRunChunks, first.transfer->stored->chunks_of(first.shard) - first.chunk);
    std::array<std::exception_ptr, kRunChunks> failures;
    const auto read = [&](int64_t i, int thread) {
      const Piece piece{first.transfer, first.shard, first.chunk + i};
      const RowRange rows = piece.destination(0);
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

  // A part is a RowRange, and then those rows.
  void deal(const Piece& piece, std::vector<std::string>& parts) const {
    const TablePlan& plan = piece.transfer->live->shape.plan;
    const int64_t width = piece.transfer->stored->row_bytes();
    const int members = piece.transfer->team_size();
    for (int64_t first = 0; first < std::min<int64_t>(members, piece.rows()); ++first) {
      const int owner = plan.row_map().locate(piece.array_row(first)).shard;
      const RowRange rows = piece.destination(first);
      std::string& part = parts[plan.rank_of(owner, peers_.size())];
      part.reserve(sizeof(rows) + rows.count * width);
      part.append(reinterpret_cast<const char*>(&rows), sizeof(rows));
      for (int64_t i = 0; i < rows.count; ++i)
        part.append(buffers_[0].data() + (first + i * members) * width, width);
    }
  }

  void store(const LiveArray& array, const std::string& part) {
    RowRange rows;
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
    const StoredArray& stored = checkpoint.manifest.arrays.at(index);
    const TablePlan& plan = live.shape.plan;
    transfers.push_back({&live, &stored, index,
                         live.on_every_rank ? 0 : plan.shard_on(context.rank(), context.ranks()),
                         std::gcd(stored.plan.shards, plan.shards)});
  }
  std::ranges::sort(transfers, {}, &Transfer::index);
  std::vector<Piece> runs;
  for (const Transfer& transfer : transfers) {
    if (transfer.team_size() > 1 || transfer.own < 0) continue;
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
    if (transfer.team_size() > 1) resharder.read_as_team(transfer);
  }
}

}  // namespace tbe
