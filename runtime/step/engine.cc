#include "runtime/step/engine.h"

#include <algorithm>

#include "config/validate.h"
#include "runtime/step/diagnose.h"

namespace tbe {

Engine::Engine(Context& context, Config config, Plan plan)
    : context_(context),
      device_(context.device()),
      kernels_(device_.kernels()),
      config_(std::move(config)),
      plan_(std::move(plan)),
      tables_(context, config_, plan_),
      keys_(context, tables_, config_, plan_),
      layout_(device_, context.rank(), config_, plan_),
      counts_(device_, layout_.count_slots()),
      equal_bag_counts_(layout_.features().size()),
      vectors_(context,
               context.ranks() > 1 ? config_.runtime.exchange_precision : Precision::kFp32),
      routings_(std::make_shared<RoutingPool>(context.hardware().device)),
      gradient_check_(context, config_),
      kept_(device_, context.rank()),
      replicas_(context, tables_, config_, plan_),
      slices_(context, tables_, config_, plan_),
      metrics_(context, config_, plan_, tables_, keys_, gradient_check_) {}

Handle Engine::prepare(const Batch& batch, ExchangeMode mode) {
  std::span bag_counts = batch.batch_sizes;
  if (bag_counts.empty()) {
    std::ranges::fill(equal_bag_counts_, samples_of(batch.offsets.size(), batch.indices.size(),
                                                    layout_.lanes().feature_count));
    bag_counts = equal_bag_counts_;
  }
  await_ids();
  Ticket ticket = routings_->take(layout_);
  Routing& routing = *ticket.routing();
  routing.set_bags(layout_, bag_counts, !batch.batch_sizes.empty());
  routing.serial = ++prepared_;
  routing.seen_changes = changes();
  routing.idle->wait_on(Stream::kPrepare);
  context_.timer().begin_batch();
  const Exchange& exchange = context_.exchange();
  timed(Phase::kIdExchange, [&] {
    route(batch, routing);
    counts_.download(Stream::kPrepare);
    routing.feature_starts.download(Stream::kPrepare);
  });
  device_.wait(Stream::kPrepare);
  // Through NCCL, the counts would queue behind the exchanges of the step before.
  timed(Phase::kIdExchange, [&] {
    context_.peers().communicator()->all_to_all(counts_.host(), layout_.counts_to(), counts_.host(),
                                                layout_.counts_from(), Stream::kPrepare);
  });
  gradient_check_.stop_if_diverged();
  judge(batch, bag_counts);

  timed(Phase::kIdExchange, [&] {
    routing.arrange(layout_, counts_.host(), tables_, batch.feature_requires_grad);
    exchange.all_to_all(
        mode, {routing.outbox.data(), routing.ids_to, routing.inbox.data(), routing.ids_from},
        Stream::kPrepare);
  });
  if (mode == ExchangeMode::kOverlapped) travelling_ = routing.serial;
  routing.ready->record(Stream::kPrepare);
  return {this, &Engine::finish_prepare, std::move(ticket)};
}

void Engine::await_ids() {
  if (std::exchange(travelling_, 0) != 0) context_.exchange().finish(Stream::kPrepare);
}

void Engine::finish_prepare(const Handle& handle) {
  const Routing& routing = *handle.ticket_.routing();
  if (routing.serial == travelling_) await_ids();
  keys_.find_ahead(routing.shared_work);
  if (tables_.caches()) tables_.prefetch(routing.work, routings_->pin(routing));
  metrics_.poll();
}

Handle Engine::forward(const Ticket& ticket, float* output, ExchangeMode mode) {
  Routing& routing = *ticket.routing();
  float* vectors = vectors_.reserve(routing);
  routing.ready->wait_on(Stream::kCompute);
  routing.seen_changes = changes();
  replicas_.align(Replicas::Writing::kUntilBatch);
  tables_.use_rows([&] {
    timed(Phase::kLookup, [&] {
      keys_.find(routing.shared_work, routing.serial, metrics_.is_on());
      kernels_.pool(routing.work, output, vectors);
    });
  });
  timed(Phase::kOutputExchange, [&] { vectors_.send(routing, Way::kOutputs, mode); });
  return {this, &Engine::finish_forward, share(routing), output};
}

void Engine::finish_forward(const Handle& handle) {
  const Routing& routing = *handle.ticket_.routing();
  timed(Phase::kOutputExchange, [&] {
    vectors_.receive(routing, Way::kOutputs);
    if (layout_.any_indirect())
      kernels_.combine(assembly(routing), vectors_.data(), handle.output_);
  });
  routing.idle->record(Stream::kCompute);
  metrics_.count_lookups(routing);
}

Handle Engine::backward(const Ticket& ticket, const BackwardArgs& args, ExchangeMode mode) {
  Routing& routing = *ticket.routing();
  float* vectors = vectors_.reserve(routing);
  routing.ready->wait_on(Stream::kCompute);
  timed(Phase::kGradientExchange, [&] {
    const float* checked = gradient_check_.pass({.lanes = layout_.lanes(),
                                                 .configs = tables_.clocks().configs(),
                                                 .features = routing.bags.features,
                                                 .most_rows = routing.most_rows,
                                                 .size = routing.output_floats,
                                                 .gradient = args.gradient,
                                                 .weights_flag = routing.bags.weights_flag},
                                                args.use);
    checked_ = {checked, static_cast<size_t>(routing.output_floats)};
    checked_lasts_ = checked == args.lasting;
    if (layout_.any_indirect()) kernels_.spread(assembly(routing), checked, vectors);
    vectors_.send(routing, Way::kGradients, mode,
                  args.last ? gradient_check_.flags() : std::nullopt);
  });
  if (args.use.purpose != Purpose::kDerivative && layout_.replica_blocks() > 0) {
    timed(Phase::kUpdate, [&] { replicas_.add(routing, checked_.data(), vectors); });
    if (args.last) timed(Phase::kGradientExchange, [&] { replicas_.reduce(mode); });
  }
  return {this, &Engine::finish_backward, share(routing), nullptr, args};
}

void Engine::finish_backward(const Handle& handle) {
  Routing& routing = *handle.ticket_.routing();
  const BackwardArgs& args = handle.backward_;
  timed(Phase::kGradientExchange, [&] { vectors_.receive(routing, Way::kGradients); });
  if (args.weight_gradient) return_weight_gradients(routing, *args.weight_gradient);
  if (args.use.purpose == Purpose::kDerivative) return;
  last_ = share(routing);
  if (!args.last) keep_last();
  if (args.use.purpose != Purpose::kUpdate) return;
  metrics_.count_samples(routing);
  if (!args.last) context_.timer().await_update();
}

void Engine::keep_last() {
  timed(Phase::kGradientExchange,
        [&] { kept_.add(std::move(last_), checked_, checked_lasts_, vectors_.data()); });
  routings_->expect_waiting(kept_.size());
}

void Engine::update(std::span<const Participation> participation) {
  tables_.clocks().set_participation(participation);
  gradient_check_.decide();
  ++changes_;
  Optimizers optimizers = tables_.clocks().optimizers(gradient_check_.skip_flag());
  const auto apply = [&](LookupBatch work, int64_t serial, std::span<const Block> blocks,
                         const float* gradient, const float* vectors) {
    tables_.use_rows([&] {
      timed(Phase::kUpdate, [&] {
        if (!keys_.empty()) {
          // Only the clocks tell which tables this update changes, so they advance first.
          kernels_.update(std::exchange(optimizers, {}), tables_.no_work(), nullptr, nullptr);
          keys_.make_rows(work, serial, KeyUse::kUpdate);
        }
        work.summed = slices_.make_slots(blocks);
        kernels_.update(optimizers, work, gradient, vectors);
        replicas_.update();
        slices_.update();
      });
    });
  };
  if (kept_.empty()) {
    const Ticket only = std::move(last_);
    const Routing& routing = *only.routing();
    apply(routing.shared_work, routing.serial, routing.shared_blocks(), checked_.data(),
          vectors_.data());
    routing.idle->record(Stream::kCompute);
  } else {
    keep_last();
    const LookupBatch joined = kept_.join(tables_.no_work());
    apply(joined, 0, kept_.blocks(), nullptr, kept_.vectors());
    kept_.clear();
  }
  metrics_.poll();
  metrics_.count_step();
}

std::vector<double> Engine::gradient_squares() {
  const size_t tables = config_.tables.size();
  device_.zero(squares_.reserve(tables), tables * sizeof(ExactSum));
  LookupBatch joined = kept_.join(tables_.no_work());
  tables_.use_rows([&] { keys_.make_rows(joined, 0, KeyUse::kNumbering); });
  kernels_.add_squares(joined, nullptr, kept_.vectors(), squares_.data());
  kept_.clear();
  replicas_.add_squares(squares_.data());
  std::vector<double> squares(tables);
  std::ranges::transform(device_.download(squares_.data(), tables), squares.begin(),
                         &ExactSum::value);
  context_.peers().sum(squares);
  return squares;
}

// They travel back the way that the ids came, in a buffer laid out like the outbox and the inbox.
void Engine::return_weight_gradients(const Routing& routing, float* results) {
  float* by_lane = weight_gradients_.reserve(routing.outbox_words + routing.inbox_words);
  timed(Phase::kGradientExchange, [&] {
    tables_.use_rows([&] {
      keys_.find_again(routing.shared_work, routing.serial);
      kernels_.weight_gradients(routing.work, checked_.data(), vectors_.data(), by_lane);
    });
    context_.exchange().all_to_all(
        ExchangeMode::kBlocking,
        {by_lane + routing.outbox_words, routing.ids_from, by_lane, routing.ids_to});
    device_.zero(results, routing.own_ids * sizeof(float));
    for (int32_t slice = 0; slice < layout_.most_slices(); ++slice) {
      kernels_.reorder({routing.lane_orders.device(), layout_.lanes().lane_count,
                        routing.most_ordered, slice, routing.bags.places, by_lane, results});
    }
  });
  routing.idle->record(Stream::kCompute);
}

void Engine::reconfigure(const Config& config) {
  config_ = config;
  tables_.clocks().configure(optimizers_of(config));
}

void Engine::set_steps(std::span<const int64_t> steps) {
  tables_.clocks().set_steps(steps);
  gradient_check_.set_updates(std::ranges::max(steps));
}

void Engine::route(const Batch& batch, Routing& routing) {
  routing.weighted = !batch.weights.empty();
  RouteArgs args =
      routing.make_room(layout_, std::ssize(batch.indices), config_.runtime.deduplicate_ids);
  args.indices = batch.indices.data();
  args.offsets = batch.offsets.data();
  args.weights = routing.weighted ? batch.weights.data() : nullptr;
  args.bad_ids = config_.runtime.bad_ids;
  args.counts = counts_.device();
  args.tallies = tables_.tallies();
  kernels_.route(args);
}

// Every rank holds every verdict, so either all go on or all fail.
void Engine::judge(const Batch& batch, std::span<const int64_t> bag_counts) {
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
    const std::vector indices = device_.download(batch.indices.data(), batch.indices.size());
    const std::vector offsets = device_.download(batch.offsets.data(), batch.offsets.size());
    failure = std::make_exception_ptr(
        InputError(diagnose(config_, {indices, offsets}, bag_counts, context_.rank())));
  }
  context_.peers().raise_first(failure);
}

Assembly Engine::assembly(const Routing& routing) const {
  return {layout_.lanes(), routing.bags, routing.most_rows, routing.lane_vectors.device()};
}

}  // namespace tbe
