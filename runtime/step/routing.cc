#include "runtime/step/routing.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tbe {
namespace {

int64_t vectors_in(Count::Lane lane, const Layout& layout) {
  return layout.unpooled() ? lane.ids : lane.pieces;
}

// Rounded up, so that every lane's vectors start on 16 bytes.
size_t lane_floats(int64_t vectors, const Feature& feature) {
  return (vectors * feature.dim + 3) / 4 * 4;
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
      links(backend),
      scales(backend),
      places(backend),
      feature_starts(backend, layout.unpooled() ? layout.lanes().feature_count + 1 : 0),
      weights_flag(backend, 1),
      counting(backend),
      blocks(backend, layout.block_count()),
      lane_vectors(backend, layout.lanes().lane_count),
      lane_orders(backend, layout.lanes().lane_count),
      ready(backend.make_event()),
      idle(backend.make_event()),
      first_outputs_(layout.lanes().feature_count + 1) {}

void Routing::arrange(Context& context, const Layout& layout, const Count* counts,
                      const LookupBatch& no_work, std::span<const int32_t> feature_requires_grad) {
  arrange_sent(layout, counts, feature_requires_grad);
  arrange_received(layout, context.rank(), counts);
  const std::span all(blocks.host(), blocks.size());
  work = number_blocks(no_work, all, blocks.device(), context.rank());
  if (!layout.unpooled()) return;
  if (std::ssize(counting) <= work.most_ids) {
    counting.reserve(work.most_ids + 1);
    std::vector<uint32_t> numbers(counting.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    context.upload(counting.data(), numbers.data(), numbers.size() * sizeof(uint32_t),
                   Stream::kPrepare);
  }
  for (Block& block : all) block.offsets = counting.data();
}

LookupBatch number_blocks(const LookupBatch& no_work, std::span<Block> blocks,
                          const Block* in_backend, int rank) {
  LookupBatch work = no_work;
  work.blocks = in_backend;
  work.block_count = static_cast<int32_t>(blocks.size());
  for (Block& block : blocks) {
    block.first_piece = std::exchange(work.pieces, work.pieces + block.pieces);
    block.first_id = std::exchange(work.ids, work.ids + block.ids);
    work.most_pieces = std::max(work.most_pieces, block.pieces);
    work.weighted = work.weighted || block.weights != nullptr;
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

void Routing::arrange_sent(const Layout& layout, const Count* counts,
                           std::span<const int32_t> feature_requires_grad) {
  size_t word = 0;
  exchange_floats = 0;
  most_ordered = 0;
  std::ranges::fill(first_outputs_, 0);
  for (int owner = 0; owner < std::ssize(ids_to); ++owner) {
    const size_t first_word = word;
    const size_t first_float = exchange_floats;
    const Count* count = counts + layout.sent_slot(owner);
    for (const Layout::Lane& lane : layout.lanes_to(owner)) {
      const Count::Lane sent = (++count)->lane;
      const int64_t rows = static_cast<int64_t>(word) + sent.pieces + 1;
      const auto vectors = static_cast<int64_t>(exchange_floats);
      const bool ordered = layout.unpooled()
                               ? !lane.feature.direct
                               : weighted && (feature_requires_grad.empty() ||
                                              feature_requires_grad[lane.feature_index] != 0);
      lane_orders.host()[lane.index] =
          ordered ? LaneOrder{places.data() + rows, sent.ids, layout.unpooled() ? vectors : rows}
                  : LaneOrder();
      if (ordered) most_ordered = std::max(most_ordered, sent.ids);
      lane_vectors.host()[lane.index] = vectors;
      first_outputs_[lane.feature_index + 1] += sent.ids * lane.feature.dim;
      word += lane_words(sent, weighted);
      if (!lane.feature.direct)
        exchange_floats += lane_floats(vectors_in(sent, layout), lane.feature);
    }
    ids_to[owner] = words(first_word, word);
    own_vectors[owner] = words(first_float, exchange_floats);
  }
  outbox_words = word;
  std::partial_sum(first_outputs_.begin(), first_outputs_.end(), first_outputs_.begin());
}

void Routing::arrange_received(const Layout& layout, int rank, const Count* counts) {
  const std::span<const Layout::Lane> lanes = layout.lanes_to(rank);
  const auto received = [&](int source, size_t lane) {
    return counts[layout.received_slot(source) + 1 + lane].lane;
  };
  const auto has_weights = [&](int source) {
    return counts[layout.received_slot(source)].verdict.weighted != 0;
  };
  inbox_words = 0;
  for (int source = 0; source < std::ssize(ids_from); ++source) {
    const size_t first_word = inbox_words;
    for (size_t i = 0; i < lanes.size() && source != rank; ++i)
      inbox_words += lane_words(received(source, i), has_weights(source));
    ids_from[source] = words(first_word, inbox_words);
  }
  inbox.reserve(inbox_words);

  for (int source = 0; source < std::ssize(ids_from); ++source) {
    const bool own = source == rank;
    const uint32_t* box = own ? outbox.data() : inbox.data();
    size_t word = (own ? ids_to : ids_from)[source].offset / 4;
    const size_t first_float = exchange_floats;
    for (size_t i = 0; i < lanes.size(); ++i) {
      const Feature& feature = lanes[i].feature;
      const Count::Lane lane = received(source, i);
      const bool direct = own && feature.direct;
      const size_t rows = word + lane.pieces + 1;
      Block& block = blocks.host()[layout.block_of(source, i)];
      block = {.offsets = box + word,
               .rows = box + rows,
               .weights = has_weights(source)
                              ? reinterpret_cast<const float*>(box + rows + lane.ids)
                              : nullptr,
               .pieces = vectors_in(lane, layout),
               .ids = lane.ids,
               .first_result = static_cast<int64_t>(own ? rows : outbox_words + rows),
               .stride = direct ? layout.lanes().output_dim : feature.dim,
               .shard = feature.table,
               .direct = direct,
               .mean = direct && feature.mean};
      word += lane_words(lane, has_weights(source));
      if (direct) {
        block.vectors = layout.unpooled() ? first_outputs_[lanes[i].feature_index] : feature.column;
      } else if (own) {
        block.vectors = lane_vectors.host()[lanes[i].index];
      } else {
        block.vectors = static_cast<int64_t>(exchange_floats);
        exchange_floats += lane_floats(block.pieces, feature);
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
  fewest_spare_ = std::min(fewest_spare_, spare_count_);
  if (++taken_ >= kPatience * spare_.size()) {
    for (; fewest_spare_ > 0; --fewest_spare_) spare_[--spare_count_].reset();
    fewest_spare_ = spare_count_;
    taken_ = 0;
  }
  routing->home = shared_from_this();
  return Ticket(routing.release());
}

void RoutingPool::expect_waiting(size_t tickets) {
  const std::scoped_lock lock(mutex_);
  spare_.resize(std::max(spare_.size(), kKept + tickets));
}

Pins RoutingPool::pin(const Routing& routing) {
  const std::scoped_lock lock(mutex_);
  Pins pins{.batch = static_cast<uint32_t>(routing.serial)};
  for (int h = 0; h < Pins::kHolders; ++h) {
    if (holders_[h] == 0 && pins.own_bit == 0) {
      holders_[h] = routing.serial;
      pins.own_bit = 1U << h;
    }
    pins.taken |= holders_[h] != 0 ? 1U << h : 0;
    pins.ages[h] = static_cast<uint32_t>(routing.serial - holders_[h]);
  }
  return pins;
}

void RoutingPool::put_back(std::unique_ptr<Routing> routing) noexcept {
  const std::scoped_lock lock(mutex_);
  std::ranges::replace(holders_, routing->serial, 0);
  if (spare_count_ < spare_.size()) spare_[spare_count_++] = std::move(routing);
}

void Ticket::Recycle::operator()(Routing* routing) const noexcept {
  const std::shared_ptr<RoutingPool> home = std::move(routing->home);
  home->put_back(std::unique_ptr<Routing>(routing));
}

}  // namespace tbe
