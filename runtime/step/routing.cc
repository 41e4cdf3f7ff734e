#include "runtime/step/routing.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tbe {
namespace {

int64_t vectors_in(Count::Lane lane, const Feature& feature) {
  return feature.pooled ? lane.pieces : lane.ids;
}

// It rounds up, so that every lane's vectors start on 16 bytes.
size_t lane_floats(int64_t vectors, const Feature& feature) {
  return (vectors * feature.dim + 3) / 4 * 4;
}

// The bytes from word `begin` to word `end`. Ids and floats are both one word.
Extent words(size_t begin, size_t end) { return {begin * 4, (end - begin) * 4}; }

}  // namespace

Routing::Routing(Device& its_device, const Layout& layout, int ranks)
    : device(its_device),
      features(device, layout.lanes().feature_count),
      ids_to(ranks),
      ids_from(ranks),
      own_vectors(ranks),
      served_vectors(ranks),
      feature_starts(device, layout.any_unpooled() ? layout.lanes().feature_count + 1 : 0),
      blocks(device, layout.block_count()),
      lane_vectors(device, layout.lanes().lane_count),
      lane_orders(device, layout.lanes().lane_count) {}

// Most batches have the shape of the one before, and so need no upload.
void Routing::set_bags(const Layout& layout, std::span<const int64_t> bag_counts) {
  const std::span parts(features.host(), features.size());
  if (serial > 0 && std::ranges::equal(parts, bag_counts, {}, &FeatureBatch::bags)) return;
  if (!ready->passed()) device.wait(Stream::kPrepare);
  int64_t first_bag = 0;
  for (size_t f = 0; f < parts.size(); ++f)
    parts[f] = {std::exchange(first_bag, first_bag + bag_counts[f]), bag_counts[f]};
  if (!layout.any_unpooled()) place_outputs(layout);
  idle->wait_on(Stream::kPrepare);
  features.upload(Stream::kPrepare);
}

// If all features are pooled and have as many bags, they share the rows of one matrix. Otherwise
// each has a matrix of its own, and those follow each other.
void Routing::place_outputs(const Layout& layout) {
  const std::span parts(features.host(), features.size());
  const bool side_by_side =
      !layout.any_unpooled() &&
      std::ranges::count(parts, parts[0].bags, &FeatureBatch::bags) == std::ssize(parts);
  int64_t column = 0;
  output_floats = most_rows = 0;
  for (size_t f = 0; f < parts.size(); ++f) {
    const Feature& feature = layout.features()[f];
    FeatureBatch& part = parts[f];
    part.rows =
        feature.pooled ? part.bags : feature_starts.host()[f + 1] - feature_starts.host()[f];
    part.first_value = side_by_side ? column : output_floats;
    part.stride = side_by_side ? layout.lanes().total_dim : feature.dim;
    column += feature.dim;
    output_floats += part.rows * feature.dim;
    most_rows = std::max(most_rows, part.rows);
  }
}

void Routing::arrange(int rank, const Layout& layout, const Count* counts,
                      const LookupBatch& no_work, std::span<const int32_t> feature_requires_grad) {
  if (layout.any_unpooled()) {
    place_outputs(layout);
    features.upload(Stream::kPrepare);
  }
  arrange_sent(layout, counts, feature_requires_grad);
  arrange_received(layout, rank, counts);
  const std::span all(blocks.host(), blocks.size());
  work = number_blocks(no_work, all, blocks.device(), rank);
  if (layout.any_unpooled() && std::ssize(counting) <= work.most_ids) {
    counting.reserve(work.most_ids + 1);
    std::vector<uint32_t> numbers(counting.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    device.upload(counting.data(), numbers.data(), numbers.size() * sizeof(uint32_t),
                  Stream::kPrepare);
  }
  for (Block& block : all) {
    if (block.offsets == nullptr) block.offsets = counting.data();
  }
  if (most_ordered > 0) lane_orders.upload(Stream::kPrepare);
  blocks.upload(Stream::kPrepare);
  lane_vectors.upload(Stream::kPrepare);
}

LookupBatch number_blocks(const LookupBatch& no_work, std::span<Block> blocks,
                          const Block* on_device, int rank) {
  LookupBatch work = no_work;
  work.blocks = on_device;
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
  for (int owner = 0; owner < std::ssize(ids_to); ++owner) {
    const size_t first_word = word;
    const size_t first_float = exchange_floats;
    const Count* count = counts + layout.sent_slot(owner);
    for (const Layout::Lane& lane : layout.lanes_to(owner)) {
      const Count::Lane sent = (++count)->lane;
      const int64_t rows = static_cast<int64_t>(word) + sent.pieces + 1;
      const auto vectors = static_cast<int64_t>(exchange_floats);
      const int32_t f = lane.feature_index;
      LaneOrder& order = lane_orders.host()[lane.index] = {};
      if (!lane.feature.pooled && !lane.feature.direct) {
        order = {places.data() + rows, sent.ids, vectors,
                 features.host()[f].row_start(-feature_starts.host()[f]), lane.feature.dim};
      } else if (weighted && (feature_requires_grad.empty() || feature_requires_grad[f] != 0)) {
        order = {places.data() + rows, sent.ids, rows, 0, 1};
      }
      most_ordered = std::max(most_ordered, order.ids);
      lane_vectors.host()[lane.index] = vectors;
      word += lane_words(sent, weighted);
      if (!lane.feature.direct)
        exchange_floats += lane_floats(vectors_in(sent, lane.feature), lane.feature);
    }
    ids_to[owner] = words(first_word, word);
    own_vectors[owner] = words(first_float, exchange_floats);
  }
  outbox_words = word;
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
      const FeatureBatch& part = features.host()[lanes[i].feature_index];
      const bool direct = own && feature.direct;
      const size_t rows = word + lane.pieces + 1;
      Block& block = blocks.host()[layout.block_of(source, i)];
      block = {.offsets = feature.pooled ? box + word : nullptr,
               .rows = box + rows,
               .weights = has_weights(source)
                              ? reinterpret_cast<const float*>(box + rows + lane.ids)
                              : nullptr,
               .pieces = vectors_in(lane, feature),
               .ids = lane.ids,
               .first_result = static_cast<int64_t>(own ? rows : outbox_words + rows),
               .stride = direct ? static_cast<int32_t>(part.stride) : feature.dim,
               .shard = feature.table,
               .direct = direct,
               .mean = direct && feature.mean};
      word += lane_words(lane, has_weights(source));
      if (direct) {
        block.vectors = part.first_value;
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
                                         : std::make_unique<Routing>(*device_, layout, ranks);
  fewest_spare_ = std::min(fewest_spare_, spare_count_);
  if (++taken_ >= kPatience * spare_.size()) {
    for (; fewest_spare_ > 0; --fewest_spare_) spare_[--spare_count_].reset();
    fewest_spare_ = spare_count_;
    taken_ = 0;
  }
  routing->home = shared_from_this();
  return share(*routing.release());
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
  if (--routing->tickets > 0) return;
  const std::shared_ptr<RoutingPool> home = std::move(routing->home);
  home->put_back(std::unique_ptr<Routing>(routing));
}

}  // namespace tbe
