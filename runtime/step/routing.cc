#include "runtime/step/routing.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "kernels/key_table.h"
#include "runtime/tables/table_store.h"

namespace tbe {
namespace {

int64_t vectors_in(Count::Lane lane, const Feature& feature) {
  return feature.pooled ? lane.pieces : lane.ids;
}

size_t aligned_even_in_halves(size_t floats) { return (floats + 7) / 8 * 8; }

}  // namespace

Routing::Routing(Device& its_device, const Layout& layout)
    : device(its_device),
      features(device, layout.lanes().feature_count),
      ids_to(layout.ranks()),
      ids_from(layout.ranks()),
      own_vectors(layout.ranks()),
      served_vectors(layout.ranks()),
      relay(device, layout),
      feature_starts(device, layout.any_unpooled() ? layout.lanes().feature_count + 1 : 0),
      blocks(device, layout.shared_blocks() + 2 * layout.replica_blocks()),
      lane_vectors(device, layout.lanes().lane_count),
      lane_orders(device, layout.lanes().lane_count) {}

// Most batches have the shape of the one before, and so need no upload.
void Routing::set_bags(const Layout& layout, std::span<const int64_t> bag_counts, bool named) {
  const std::span parts(features.host(), features.size());
  const bool was_by_feature = std::exchange(by_feature, named || !layout.has_one_matrix());
  if (serial > 0 && by_feature == was_by_feature &&
      std::ranges::equal(parts, bag_counts, {}, &FeatureBatch::bags))
    return;
  if (!ready->passed()) device.wait(Stream::kPrepare);
  bag_count = 0;
  most_bags = std::ranges::max(bag_counts);
  for (size_t f = 0; f < parts.size(); ++f)
    parts[f] = {std::exchange(bag_count, bag_count + bag_counts[f]), bag_counts[f]};
  if (!layout.any_unpooled()) place_outputs(layout);
  idle->wait_on(Stream::kPrepare);
  features.upload(Stream::kPrepare);
}

// The host does not know how the ids divide among the features, so it counts on the worst.
RouteArgs Routing::make_room(const Layout& layout, int64_t ids, bool deduplicates) {
  own_ids = ids;
  int64_t dense_pieces = 0;
  int64_t sparse_pieces = 0;
  bool any_scales = false;
  for (size_t f = 0; f < features.size(); ++f) {
    const Feature& feature = layout.features()[f];
    (feature.sparse ? sparse_pieces : dense_pieces) +=
        feature.pooled ? features.host()[f].bags * feature.lane_count() : 0;
    any_scales = any_scales || (feature.mean && !feature.direct);
  }
  const int64_t sent_ids = ids * layout.most_slices();
  const int64_t words =
      kLaneAlignment * layout.lanes().lane_count + (layout.any_keys() ? ids : 0) +
      lane_words({dense_pieces + std::min(sparse_pieces, sent_ids), sent_ids}, weighted, false);
  const int64_t entries = layout.any_sparse() ? bag_count + (layout.any_unpooled() ? ids : 0) : 0;
  const bool shares = deduplicates && !weighted && entries > 0 && entries <= INT32_MAX;
  bags = {.features = features.device(),
          .lists = lists.reserve(entries),
          .links = shares ? links.reserve(entries) : nullptr,
          .pieces = pieces.reserve(layout.any_sparse() ? ids : 0),
          .scales = scales.reserve(any_scales ? bag_count : 0),
          .places = weighted ? places.reserve(words) : nullptr,
          .feature_starts = feature_starts.device(),
          .weights_flag = weighted ? weights_flag.data() : nullptr};
  return {.lanes = layout.lanes(),
          .id_count = ids,
          .bag_count = bag_count,
          .most_bags = most_bags,
          .entries = entries,
          .bags = bags,
          .message = outbox.reserve(words),
          .message_room = words};
}

// Pooled features share the rows of one matrix, unless the output is by feature. The matrices of
// features without pooling follow each other in any case.
void Routing::place_outputs(const Layout& layout) {
  const std::span parts(features.host(), features.size());
  const bool side_by_side = !by_feature && !layout.any_unpooled();
  int64_t column = 0;
  output_floats = most_rows = 0;
  for (size_t f = 0; f < parts.size(); ++f) {
    const Feature& feature = layout.features()[f];
    FeatureBatch& part = parts[f];
    part.rows =
        feature.pooled ? part.bags : feature_starts.host()[f + 1] - feature_starts.host()[f];
    part.first_entry = feature.pooled ? part.first_bag : bag_count + feature_starts.host()[f];
    part.first_value = side_by_side ? column : output_floats;
    part.stride = side_by_side ? layout.lanes().total_dim : feature.dim;
    column += feature.dim;
    output_floats += part.rows * feature.dim;
    most_rows = std::max(most_rows, part.rows);
  }
}

void Routing::arrange(const Layout& layout, const Count* counts, const TableStore& tables,
                      std::span<const int32_t> feature_requires_grad) {
  if (layout.any_unpooled()) {
    place_outputs(layout);
    features.upload(Stream::kPrepare);
  }
  arrange_sent(layout, counts, feature_requires_grad);
  arrange_received(layout, counts);
  const std::span all(blocks.host(), layout.shared_blocks() + layout.replica_blocks());
  relay.arrange(layout, all, exchange_floats);
  work = number_blocks(tables.no_work(), all, blocks.device(), layout.rank());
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
  if (layout.any_keys()) make_room_for_slots(all);
  // The replicas' work counts its ids from 0 too, and so has copies of its blocks.
  const std::span copies(blocks.host() + all.size(), layout.replica_blocks());
  std::ranges::copy(all.last(copies.size()), copies.begin());
  shared_work = number_blocks(tables.no_work(), all.first(layout.shared_blocks()), blocks.device(),
                              layout.rank());
  replica_work =
      number_blocks(tables.no_replica_work(), copies, blocks.device() + all.size(), layout.rank());
  if (most_ordered > 0) lane_orders.upload(Stream::kPrepare);
  blocks.upload(Stream::kPrepare);
  lane_vectors.upload(Stream::kPrepare);
}

void Routing::make_room_for_slots(std::span<Block> all) {
  int64_t keys = 0;
  for (const Block& block : all) keys += KeyBlock(block).ids;
  uint32_t* next = slots.reserve(KeyBlock::kWordsForId * keys);
  for (Block& block : all) {
    if (block.hashes != nullptr)
      block.rows = std::exchange(next, next + KeyBlock::kWordsForId * block.ids);
  }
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

// Makes the block of a lane that starts at `word` of the outbox and the inbox together.
Block Routing::block_at(const Layout& layout, const Layout::NumberedLane& lane, Count::Lane count,
                        bool has_weights, size_t word) const {
  const Feature& feature = layout.features()[lane.feature];
  const FeatureBatch& part = features.host()[lane.feature];
  const bool own = word < outbox_words;
  const bool direct = own && feature.direct;
  const uint32_t* offsets = own ? outbox.data() + word : inbox.data() + (word - outbox_words);
  const uint32_t* rows = offsets + count.pieces + 1;
  return {.offsets = feature.pooled ? offsets : nullptr,
          .rows = rows,
          .weights = has_weights ? reinterpret_cast<const float*>(rows + count.ids) : nullptr,
          .hashes = feature.has_keys() ? rows : nullptr,
          .pieces = vectors_in(count, feature),
          .ids = count.ids,
          .vectors = direct ? part.first_value : lane_vectors.host()[lane.index],
          .first_result = static_cast<int64_t>(word) + count.pieces + 1,
          .stride = direct ? static_cast<int32_t>(part.stride) : lane.width,
          .shard = feature.table,
          .direct = direct,
          .mean = direct && feature.mean};
}

// It also makes the blocks of the lanes that stay on this rank.
void Routing::arrange_sent(const Layout& layout, const Count* counts,
                           std::span<const int32_t> feature_requires_grad) {
  outbox_words = exchange_floats = most_ordered = 0;
  for (int destination = 0; destination <= layout.ranks(); ++destination) {
    const bool is_rank = destination < layout.ranks();
    const int gateway = is_rank ? layout.gateway(layout.rank(), destination) : -1;
    const size_t first_word = outbox_words;
    const size_t first_float = exchange_floats = aligned_even_in_halves(exchange_floats);
    const std::span lanes = layout.lanes_to(destination);
    for (size_t i = 0; i < lanes.size(); ++i) {
      const Layout::NumberedLane& lane = lanes[i];
      const Feature& feature = layout.features()[lane.feature];
      const Count::Lane sent = counts[lane.slot].lane;
      const size_t word =
          std::exchange(outbox_words, outbox_words + lane_room(sent, weighted, feature.has_keys()));
      const bool wants_gradient =
          weighted && (feature_requires_grad.empty() || feature_requires_grad[lane.feature] != 0);
      const LaneOrder order{static_cast<int64_t>(word) + sent.pieces + 1,
                            wants_gradient ? sent.ids : 0,
                            feature.slices > 1 ? lane.index - feature.first_lane : 0};
      lane_orders.host()[lane.index] = order;
      most_ordered = std::max(most_ordered, order.ids);

      const bool through_gateway = lane.relayed && gateway >= 0;
      if (!feature.direct && (!through_gateway || gateway == destination)) {
        lane_vectors.host()[through_gateway ? feature.first_lane : lane.index] =
            static_cast<int64_t>(exchange_floats);
        exchange_floats += lane_floats(vectors_in(sent, feature), lane.width);
      }
      if (is_rank && destination != layout.rank()) continue;
      blocks.host()[is_rank ? layout.block_of(destination, i) : layout.shared_blocks() + i] =
          block_at(layout, lane, sent, weighted, word);
    }
    if (!is_rank) continue;
    ids_to[destination] = words(first_word, outbox_words);
    own_vectors[destination] = words(first_float, exchange_floats);
  }
}

void Routing::arrange_received(const Layout& layout, const Count* counts) {
  const int rank = layout.rank();
  const std::span lanes = layout.lanes_to(rank);
  const auto received = [&](int source, size_t lane) {
    return counts[layout.received_slot(source) + 1 + lane].lane;
  };
  const auto has_weights = [&](int source) {
    return counts[layout.received_slot(source)].verdict.weighted != 0;
  };
  const auto words_of = [&](int source, size_t lane) {
    return lane_room(received(source, lane), has_weights(source),
                     layout.features()[lanes[lane].feature].has_keys());
  };
  inbox_words = 0;
  for (int source = 0; source < layout.ranks(); ++source) {
    const size_t first_word = inbox_words;
    for (size_t i = 0; i < lanes.size() && source != rank; ++i) inbox_words += words_of(source, i);
    ids_from[source] = words(first_word, inbox_words);
  }
  inbox.reserve(inbox_words);

  size_t word = outbox_words;
  for (int source = 0; source < layout.ranks(); ++source) {
    const int gateway = layout.gateway(source, rank);
    const size_t first_float = exchange_floats = aligned_even_in_halves(exchange_floats);
    for (size_t i = 0; i < lanes.size() && source != rank; ++i) {
      Block& block = blocks.host()[layout.block_of(source, i)];
      block = block_at(layout, lanes[i], received(source, i), has_weights(source), word);
      word += words_of(source, i);
      block.vectors = static_cast<int64_t>(exchange_floats);
      if (!lanes[i].relayed || gateway < 0 || gateway == rank)
        exchange_floats += lane_floats(block.pieces, block.stride);
    }
    served_vectors[source] = words(first_float, exchange_floats);
  }
}

}  // namespace tbe
