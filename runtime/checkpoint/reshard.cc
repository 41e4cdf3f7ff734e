// Row i of saved shard s of n is row s + i n of its array, and goes to shard (s + i n) mod n' of
// the job's n'. With g = gcd(n, n'), the rows of s therefore go in turn to the n' / g shards that
// equal s modulo g. Those form a *team*, whose members take turns to read the chunks that are
// theirs.

#include "runtime/checkpoint/reshard.h"

#include <cstring>
#include <numeric>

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

  int64_t rows() const { return transfer->stored->rows_in(shard, chunk); }
  int64_t array_row(int64_t i) const {
    return shard + (chunk * transfer->stored->chunk_rows + i) * transfer->stored->plan.shards;
  }
  /// Where row i goes in its owner's shard, with the later ones that have that owner.
  RowRange destination(int64_t i) const {
    return {array_row(i) / transfer->live->shape.plan.shards,
            (rows() - i - 1) / transfer->team_size() + 1,
            transfer->stored->plan.shards / transfer->teams};
  }
};

class Resharder {
 public:
  Resharder(Context& context, const Checkpoint& checkpoint, bool stores)
      : peers_(context.peers()), checkpoint_(checkpoint), stores_(stores), mover_(context) {}

  // For teams of one. They go file by file.
  void read_alone(std::vector<Piece> pieces) {
    std::ranges::stable_sort(pieces, {}, [this](const Piece& piece) { return file_of(piece); });
    peers_.work_through("load", pieces.size(), [&](size_t i) {
      const Piece& piece = pieces[i];
      if (!stores_) {
        read(piece, buffer_for(piece));
        return;
      }
      read(piece, mover_.room_for(*piece.transfer->live, piece.destination(0)));
      mover_.store(*piece.transfer->live, piece.destination(0));
    });
  }

  void read_as_team(const Transfer& transfer) {
    for (int64_t first = 0; first < transfer.chunks(); first += transfer.team_size()) {
      const int64_t number = first + transfer.own / transfer.teams;
      std::vector<std::string> parts(peers_.size());
      peers_.agree("load", [&] {
        const Piece piece = Piece::of_team(transfer, number);
        if (number >= transfer.chunks() || piece.rows() == 0) return;
        read(piece, buffer_for(piece));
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

  char* buffer_for(const Piece& piece) {
    buffer_.resize(
        std::max<size_t>(buffer_.size(), piece.rows() * piece.transfer->stored->row_bytes()));
    return buffer_.data();
  }

  void read(const Piece& piece, char* to) {
    if (!file_ || file_->rank() != file_of(piece))
      file_ = std::make_unique<RankReader>(checkpoint_.path, checkpoint_.manifest, file_of(piece));
    file_->read_chunk({piece.transfer->index, piece.chunk}, to);
  }

  // A part is a RowRange, and then those rows.
  void deal(const Piece& piece, std::vector<std::string>& parts) const {
    const TablePlan& plan = piece.transfer->live->shape.plan;
    const int64_t width = piece.transfer->stored->row_bytes();
    const int members = piece.transfer->team_size();
    for (int64_t first = 0; first < std::min<int64_t>(members, piece.rows()); ++first) {
      const auto owner = static_cast<int>(piece.array_row(first) % plan.shards);
      const RowRange rows = piece.destination(first);
      std::string& part = parts[plan.rank_of(owner, peers_.size())];
      part.reserve(sizeof(rows) + rows.count * width);
      part.append(reinterpret_cast<const char*>(&rows), sizeof(rows));
      for (int64_t i = 0; i < rows.count; ++i)
        part.append(buffer_.data() + (first + i * members) * width, width);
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
  std::vector<char> buffer_;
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
  std::vector<Piece> pieces;
  for (const Transfer& transfer : transfers) {
    if (transfer.team_size() > 1 || transfer.own < 0) continue;
    for (int64_t number = 0; number < transfer.chunks(); ++number) {
      if (const Piece piece = Piece::of_team(transfer, number); piece.rows() > 0)
        pieces.push_back(piece);
    }
  }
  Resharder resharder(context, checkpoint, stores);
  resharder.read_alone(std::move(pieces));
  // Only an array that is split by rows has a larger team, and then every rank has a shard of it.
  for (const Transfer& transfer : transfers) {
    if (transfer.team_size() > 1) resharder.read_as_team(transfer);
  }
}

}  // namespace tbe
