#include "runtime/routing.h"

#include <fmt/format.h>

namespace tbe {
namespace {

// Rounded up, so that every lane's vectors start on 16 bytes.
size_t lane_floats(Count::Lane lane, const Feature& feature) {
  return (lane.pieces * feature.dim + 3) / 4 * 4;
}

// The bytes from word `begin` to word `end`. Ids and floats are both one word.
Extent words(size_t begin, size_t end) { return {begin * 4, (end - begin) * 4}; }

}  // namespace

Routing::Routing(Backend& backend, const Layout& layout, int ranks)
    : outbox(backend),
      inbox(backend),
      ids_to(ranks),
      ids_from(ranks),
      own_vectors(ranks),
      served_vectors(ranks),
      piece_map(backend),
      scales(backend),
      blocks(backend, layout.block_count()),
      lane_vectors(backend, layout.lanes().lane_count),
      ready(backend.make_event()),
      idle(backend.make_event()) {}

void Routing::arrange(const Layout& layout, int rank, const Count* counts, const Work& no_work) {
  arrange_sent(layout, counts);
  arrange_received(layout, rank, counts);
  work = number_blocks(no_work, {blocks.host(), blocks.size()}, blocks.device(), rank);
}

Work number_blocks(const Work& no_work, std::span<Block> blocks, const Block* in_backend,
                   int rank) {
  Work work = no_work;
  work.blocks = in_backend;
  work.block_count = static_cast<int32_t>(blocks.size());
  for (Block& block : blocks) {
    block.first_piece = std::exchange(work.pieces, work.pieces + block.pieces);
    block.first_id = std::exchange(work.ids, work.ids + block.ids);
    work.most_pieces = std::max(work.most_pieces, block.pieces);
    work.most_ids = std::max(work.most_ids, block.ids);
  }
  if (std::max(work.pieces, work.ids) > INT32_MAX) {
    throw InputError(
        fmt::format("rank {} was sent {} ids in {} bags, and can take {} of either in one batch: "
                    "use smaller batches",
                    rank, work.ids, work.pieces, INT32_MAX));
  }
  return work;
}

void Routing::arrange_sent(const Layout& layout, const Count* counts) {
  size_t word = 0;
  exchange_floats = 0;
  for (int owner = 0; owner < std::ssize(ids_to); ++owner) {
    const size_t first_word = word;
    const size_t first_float = exchange_floats;
    const Count* count = counts + layout.sent_slot(owner);
    for (const Layout::Lane& lane : layout.lanes_to(owner)) {
      const Count::Lane sent = (++count)->lane;
      word += lane_words(sent);
      lane_vectors.host()[lane.index] = static_cast<int64_t>(exchange_floats);
      if (!lane.feature.direct) exchange_floats += lane_floats(sent, lane.feature);
    }
    ids_to[owner] = words(first_word, word);
    own_vectors[owner] = words(first_float, exchange_floats);
  }
}

void Routing::arrange_received(const Layout& layout, int rank, const Count* counts) {
  const std::span<const Layout::Lane> lanes = layout.lanes_to(rank);
  const auto received = [&](int source, size_t lane) {
    return counts[layout.received_slot(source) + 1 + lane].lane;
  };
  size_t word = 0;
  for (int source = 0; source < std::ssize(ids_from); ++source) {
    const size_t first_word = word;
    for (size_t i = 0; i < lanes.size() && source != rank; ++i)
      word += lane_words(received(source, i));
    ids_from[source] = words(first_word, word);
  }
  inbox.reserve(word);

  for (int source = 0; source < std::ssize(ids_from); ++source) {
    const bool own = source == rank;
    const uint32_t* next =
        own ? outbox.data() + ids_to[rank].offset / 4 : inbox.data() + ids_from[source].offset / 4;
    const size_t first_float = exchange_floats;
    for (size_t i = 0; i < lanes.size(); ++i) {
      const Feature& feature = lanes[i].feature;
      const Count::Lane lane = received(source, i);
      const bool direct = own && feature.direct;
      Block& block = blocks.host()[layout.block_of(source, i)];
      block = {.offsets = next,
               .rows = next + lane.pieces + 1,
               .pieces = lane.pieces,
               .ids = lane.ids,
               .stride = direct ? layout.lanes().output_dim : feature.dim,
               .shard = feature.table,
               .direct = direct,
               .mean = direct && feature.mean};
      next += lane_words(lane);
      if (own) {
        block.vectors = direct ? feature.column : lane_vectors.host()[lanes[i].index];
      } else {
        block.vectors = static_cast<int64_t>(exchange_floats);
        exchange_floats += lane_floats(lane, feature);
      }
    }
    served_vectors[source] = words(first_float, exchange_floats);
  }
}

Ticket RoutingPool::take(const Layout& layout, int ranks) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Routing> routing = spare_count_ > 0
                                         ? std::move(spare_[--spare_count_])
                                         : std::make_unique<Routing>(*backend_, layout, ranks);
  routing->home = shared_from_this();
  return Ticket(routing.release());
}

void RoutingPool::put_back(std::unique_ptr<Routing> routing) noexcept {
  const std::scoped_lock lock(mutex_);
  if (spare_count_ < kKept) spare_[spare_count_++] = std::move(routing);
}

void Ticket::Recycle::operator()(Routing* routing) const noexcept {
  const std::shared_ptr<RoutingPool> home = std::move(routing->home);
  home->put_back(std::unique_ptr<Routing>(routing));
}

}  // namespace tbe
