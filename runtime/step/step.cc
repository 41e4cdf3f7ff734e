#include "runtime/step/step.h"

#include <algorithm>

#include "config/validate.h"
#include "runtime/step/diagnose.h"

namespace tbe {

Step::Step(Context& context, Config config, Plan plan)
    : context_(context),
      config_(std::move(config)),
      plan_(std::move(plan)),
      tables_(context, config_, plan_),
      layout_(context, config_, plan_),
      counts_(context.backend(), layout_.count_slots()),
      exchange_(context,
                context.ranks() > 1 ? config_.runtime.exchange_precision : Precision::kFp32),
      weight_gradients_(context.backend()),
      squares_(context.backend()),
      routings_(std::make_shared<RoutingPool>(context.shared_backend())),
      gradient_check_(context, config_),
      waiting_(context),
      metrics_(context, config_, plan_, tables_, gradient_check_) {}

Ticket Step::prepare(const Batch& batch) {
  Ticket ticket = send_ids(batch, ExchangeMode::kBlocking);
  receive_ids(ticket);
  return ticket;
}

void Step::forward(const Ticket& ticket, float* output) {
  send_outputs(ticket, output, ExchangeMode::kBlocking);
  receive_outputs(ticket, output);
}

void Step::backward(const Ticket& ticket, const Gradients& gradients) {
  send_gradients(ticket, gradients.of_output, true, ExchangeMode::kBlocking);
  receive_gradients(ticket);
  if (gradients.of_weights) return_weight_gradients(ticket, *gradients.of_weights);
  update(ticket);
}

void Step::accumulate(Ticket ticket, const Gradients& gradients) {
  send_gradients(ticket, gradients.of_output, false, ExchangeMode::kBlocking);
  receive_gradients(ticket);
  if (gradients.of_weights) return_weight_gradients(ticket, *gradients.of_weights);
  keep(std::move(ticket));
}

Ticket Step::send_ids(const Batch& batch, ExchangeMode exchange_mode) {
  await_ids();
  Ticket ticket = routings_->take(layout_, context_.ranks());
  Routing& routing = *ticket.routing();
  routing.serial = ++prepared_;
  routing.prefetched = false;
  routing.seen_changes = changes();
  routing.idle->wait_on(Stream::kPrepare);
  context_.timer().begin_batch();
  Communicator& exchange = context_.exchange();
  timed(Phase::kIdExchange, [&] {
    route(batch, routing);
    exchange.all_to_all(counts_.device(), layout_.counts_to(), counts_.device(),
                        layout_.counts_from(), Stream::kPrepare);
    counts_.download(Stream::kPrepare);
  });
  gradient_check_.fetch();
  context_.wait(Stream::kPrepare);
  gradient_check_.stop_if_diverged();
  judge(batch, routing.bags.samples);

  timed(Phase::kIdExchange, [&] {
    routing.arrange(context_, layout_, counts_.host(), tables_.no_work(),
                    batch.feature_requires_grad);
    if (routing.most_ordered > 0) routing.lane_orders.upload(Stream::kPrepare);
    routing.blocks.upload(Stream::kPrepare);
    routing.lane_vectors.upload(Stream::kPrepare);
    all_to_all(exchange, exchange_mode, routing.outbox.data(), routing.ids_to, routing.inbox.data(),
               routing.ids_from, Stream::kPrepare);
  });
  if (exchange_mode == ExchangeMode::kOverlapped) travelling_ = routing.serial;
  routing.ready->record(Stream::kPrepare);
  return ticket;
}

void Step::await_ids() {
  if (std::exchange(travelling_, 0) != 0) context_.exchange().finish(Stream::kPrepare);
}

void Step::receive_ids(const Ticket& ticket) {
  Routing& routing = *ticket.routing();
  if (std::exchange(routing.prefetched, true)) return;
  if (routing.serial == travelling_) await_ids();
  if (tables_.caches()) tables_.prefetch(routing.work, routings_->pin(routing));
  metrics_.poll();
}

void Step::send_outputs(const Ticket& ticket, float* output, ExchangeMode exchange_mode) {
  Routing& routing = *ticket.routing();
  float* vectors = exchange_.reserve(routing);
  routing.ready->wait_on(Stream::kCompute);
  routing.seen_changes = changes();
  tables_.use_rows([&] {
    timed(Phase::kLookup, [&] { context_.backend().pool(routing.work, output, vectors); });
  });
  timed(Phase::kOutputExchange, [&] { exchange_.send(routing, Way::kOutputs, exchange_mode); });
}

void Step::receive_outputs(const Ticket& ticket, float* output) {
  Routing& routing = *ticket.routing();
  Backend& backend = context_.backend();
  timed(Phase::kOutputExchange, [&] {
    exchange_.receive(routing, Way::kOutputs);
    if (unpooled()) {
      if (config_.runtime.bad_ids == BadIds::kSkip)
        backend.zero(output, routing.output_rows * output_dim() * sizeof(float));
      backend.reorder(reordering(routing, true, exchange_.data(), output));
    } else if (!layout_.all_direct()) {
      backend.combine(assembly(routing), exchange_.data(), output);
    }
  });
  routing.idle->record(Stream::kCompute);
  metrics_.count_lookups(routing);
}

void Step::send_gradients(const Ticket& ticket, const float* gradient, bool updates,
                          ExchangeMode exchange_mode, const GradientUse& use) {
  const Routing& routing = *ticket.routing();
  Backend& backend = context_.backend();
  float* vectors = exchange_.reserve(routing);
  routing.ready->wait_on(Stream::kCompute);
  timed(Phase::kGradientExchange, [&] {
    const float* checked = gradient_check_.pass({.lanes = layout_.lanes(),
                                                 .configs = tables_.clocks().configs(),
                                                 .rows = routing.output_rows,
                                                 .feature_starts = routing.bags.feature_starts,
                                                 .gradient = gradient,
                                                 .weights_flag = routing.bags.weights_flag},
                                                use);
    checked_ = {checked, static_cast<size_t>(routing.output_rows * output_dim())};
    if (unpooled()) {
      backend.reorder(reordering(routing, false, checked, vectors));
    } else if (!layout_.all_direct()) {
      backend.spread(assembly(routing), checked, vectors);
    }
    exchange_.send(routing, Way::kGradients, exchange_mode);
    if (updates) gradient_check_.send_flag(exchange_mode);
  });
}

void Step::receive_gradients(const Ticket& ticket) {
  timed(Phase::kGradientExchange, [&] { exchange_.receive(*ticket.routing(), Way::kGradients); });
}

void Step::update(const Ticket& ticket, std::span<const Participation> participation,
                  const void* lasting) {
  Routing& routing = *ticket.routing();
  tables_.clocks().set_participation(participation);
  gradient_check_.decide();
  ++changes_;
  const Optimizers optimizers = tables_.clocks().optimizers(gradient_check_.skip_flag());
  const auto apply = [&](const LookupBatch& work, const float* gradient, const float* vectors) {
    tables_.use_rows([&] {
      timed(Phase::kUpdate,
            [&] { context_.backend().update(optimizers, work, gradient, vectors); });
    });
  };
  if (waiting_.empty()) {
    apply(routing.work, checked_.data(), exchange_.data());
  } else {
    keep_gradient(ticket, lasting);
    const LookupBatch joined = waiting_.join(tables_.no_work());
    apply(joined, nullptr, waiting_.vectors());
    waiting_.clear();
  }
  routing.idle->record(Stream::kCompute);
  metrics_.count_samples(routing);
  metrics_.poll();
  metrics_.count_step();
}

void Step::keep(Ticket ticket) {
  keep_gradient(ticket, nullptr);
  count_samples(ticket);
  context_.timer().await_update();
  waiting_.keep(std::move(ticket));
  expect_tickets(waiting_.size());
}

void Step::keep_gradient(const Ticket& ticket, const void* lasting) {
  timed(Phase::kGradientExchange, [&] {
    waiting_.add(*ticket.routing(), checked_, checked_.data() == lasting, exchange_.data());
  });
}

std::vector<double> Step::gradient_squares() {
  Backend& backend = context_.backend();
  const size_t tables = config_.tables.size();
  backend.zero(squares_.reserve(tables), tables * sizeof(ExactSum));
  const LookupBatch joined = waiting_.join(tables_.no_work());
  backend.add_squares(joined, nullptr, waiting_.vectors(), squares_.data());
  waiting_.clear();
  std::vector<double> squares(tables);
  std::ranges::transform(context_.download(squares_.data(), tables), squares.begin(),
                         &ExactSum::value);
  context_.peers().sum(squares);
  return squares;
}

// They travel back the way that the ids came, in a buffer laid out like the outbox and the inbox.
void Step::return_weight_gradients(const Ticket& ticket, float* results) {
  const Routing& routing = *ticket.routing();
  Backend& backend = context_.backend();
  float* by_lane = weight_gradients_.reserve(routing.outbox_words + routing.inbox_words);
  timed(Phase::kGradientExchange, [&] {
    tables_.use_rows([&] {
      backend.weight_gradients(routing.work, checked_.data(), exchange_.data(), by_lane);
    });
    context_.exchange().all_to_all(by_lane + routing.outbox_words, routing.ids_from, by_lane,
                                   routing.ids_to, Stream::kCompute);
    backend.zero(results, routing.own_ids * sizeof(float));
    backend.reorder(reordering(routing, true, by_lane, results));
  });
  routing.idle->record(Stream::kCompute);
}

Reorder Step::reordering(const Routing& routing, bool to_batch, const float* from,
                         float* to) const {
  const Lanes& lanes = layout_.lanes();
  return {routing.lane_orders.device(),
          lanes.lane_count,
          routing.most_ordered,
          unpooled() ? lanes.output_dim : 1,
          to_batch,
          from,
          to};
}

void Step::reconfigure(const Config& config) {
  config_ = config;
  tables_.clocks().configure(optimizers_of(config));
}

void Step::set_steps(std::span<const int64_t> steps) {
  tables_.clocks().set_steps(steps);
  gradient_check_.set_updates(std::ranges::max(steps));
}

void Step::route(const Batch& batch, Routing& routing) {
  const Lanes& lanes = layout_.lanes();
  const int64_t samples =
      samples_of(batch.offsets.size(), batch.indices.size(), lanes.feature_count);
  const int64_t ids = std::ssize(batch.indices);
  const int64_t bags = samples * lanes.feature_count;
  // A bag has one piece, or at most one for each id and each shard.
  const int64_t pieces = std::min(bags + ids, samples * lanes.lane_count);
  routing.own_ids = ids;
  routing.output_rows = unpooled() ? ids : samples;
  routing.weighted = !batch.weights.empty();
  const int64_t words = lanes.lane_count + lane_words({pieces, ids}, routing.weighted);
  const bool reorders = routing.weighted || (unpooled() && !layout_.all_direct());
  const bool shares = config_.runtime.deduplicate_ids && layout_.any_split() && !routing.weighted &&
                      bags <= INT32_MAX;
  routing.bags = {
      .samples = samples,
      .pieces = routing.piece_map.reserve(layout_.any_split() ? samples * lanes.lane_count : 0),
      .links = shares ? routing.links.reserve(bags) : nullptr,
      .scales = routing.scales.reserve(layout_.all_direct() ? 0 : bags),
      .places = reorders ? routing.places.reserve(words) : nullptr,
      .feature_starts = routing.feature_starts.data(),
      .weights_flag = routing.weighted ? routing.weights_flag.data() : nullptr};
  context_.backend().route({.lanes = lanes,
                            .indices = batch.indices.data(),
                            .id_count = ids,
                            .offsets = batch.offsets.data(),
                            .weights = routing.weighted ? batch.weights.data() : nullptr,
                            .bad_ids = config_.runtime.bad_ids,
                            .bags = routing.bags,
                            .counts = counts_.device(),
                            .message = routing.outbox.reserve(words),
                            .tallies = tables_.tallies()});
}

// Every rank holds every verdict, so either all go on or all fail.
void Step::judge(const Batch& batch, int64_t samples) {
  const auto verdict = [&](int rank) {
    return counts_.host()[layout_.received_slot(rank)].verdict;
  };
  const auto fails = [&](int rank) {
    return verdict(rank).bad_offsets != 0 ||
           (verdict(rank).bad_ids != 0 && config_.runtime.bad_ids == BadIds::kError);
  };
  bool any = false;
  for (int rank = 0; rank < context_.ranks(); ++rank) any = any || fails(rank);
  if (!any) {
    bad_ids_ += verdict(context_.rank()).bad_ids;
    return;
  }
  metrics_.publish_all();
  std::exception_ptr failure;
  if (fails(context_.rank())) {
    const std::vector indices = context_.download(batch.indices.data(), batch.indices.size());
    const std::vector offsets = context_.download(batch.offsets.data(), batch.offsets.size());
    failure = std::make_exception_ptr(
        InputError(diagnose(config_, {indices, offsets}, samples, context_.rank())));
  }
  context_.peers().raise_first(failure);
}

Assembly Step::assembly(const Routing& routing) const {
  return {layout_.lanes(), routing.bags, routing.lane_vectors.device()};
}

}  // namespace tbe
