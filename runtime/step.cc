#include "runtime/step.h"

#include <algorithm>

#include "config/validate.h"
#include "runtime/diagnose.h"

namespace tbe {

Step::Step(Context& context, Config config, Plan plan)
    : context_(context),
      config_(std::move(config)),
      plan_(std::move(plan)),
      tables_(context, config_, plan_),
      layout_(context, config_, plan_),
      counts_(context.backend(), layout_.count_slots()),
      exchange_(context.backend()),
      routings_(std::make_shared<RoutingPool>(context.shared_backend())),
      screen_(context, config_),
      waiting_(context) {}

Ticket Step::prepare(const Batch& batch) {
  Ticket ticket = routings_->take(layout_, context_.ranks());
  Routing& routing = *ticket.routing();
  routing.serial = ++prepared_;
  routing.idle->hold(Stream::kPrepare);
  route(batch, routing);

  Communicator& exchange = context_.exchange();
  exchange.all_to_all(counts_.device(), layout_.counts_to(), counts_.device(),
                      layout_.counts_from(), Stream::kPrepare);
  counts_.download(Stream::kPrepare);
  screen_.fetch();
  context_.wait(Stream::kPrepare);
  screen_.stop_if_hopeless();
  judge(batch, routing.bags.samples);

  routing.arrange(layout_, context_.rank(), counts_.host(), tables_.no_work());
  routing.blocks.upload(Stream::kPrepare);
  routing.lane_vectors.upload(Stream::kPrepare);
  exchange.all_to_all(routing.outbox.data(), routing.ids_to, routing.inbox.data(), routing.ids_from,
                      Stream::kPrepare);
  routing.ready->record(Stream::kPrepare);
  return ticket;
}

void Step::forward(const Ticket& ticket, float* output) {
  Routing& routing = *ticket.routing();
  Backend& backend = context_.backend();
  float* vectors = exchange_.reserve(routing.exchange_floats);
  routing.ready->hold(Stream::kCompute);
  backend.pool(routing.work, output, vectors);
  context_.exchange().all_to_all(vectors, routing.served_vectors, vectors, routing.own_vectors,
                                 Stream::kCompute);
  if (!layout_.all_direct()) backend.combine(assembly(routing), vectors, output);
  routing.idle->record(Stream::kCompute);
}

void Step::backward(const Ticket& ticket, const float* gradient) {
  Routing& routing = *ticket.routing();
  const std::span<const float> screened = send_gradient(routing, gradient);
  screen_.decide();
  const Optimizers optimizers = tables_.clocks().optimizers(screen_.gate());
  if (waiting_.empty()) {
    context_.backend().update(optimizers, routing.work, screened.data(), exchange_.data());
  } else {
    waiting_.add(routing, screened, exchange_.data());
    context_.backend().update(optimizers, waiting_.join(tables_.no_work()), nullptr,
                              waiting_.vectors());
    waiting_.clear();
  }
  routing.idle->record(Stream::kCompute);
}

void Step::accumulate(Ticket ticket, const float* gradient) {
  const std::span<const float> screened = send_gradient(*ticket.routing(), gradient);
  waiting_.add(*ticket.routing(), screened, exchange_.data());
  waiting_.keep(std::move(ticket));
}

// Fills the exchange buffer, and returns what the direct blocks are to read.
std::span<const float> Step::send_gradient(Routing& routing, const float* gradient) {
  float* vectors = exchange_.reserve(routing.exchange_floats);
  routing.ready->hold(Stream::kCompute);
  gradient =
      screen_.pass(layout_.lanes(), tables_.clocks().configs(), routing.bags.samples, gradient);
  if (!layout_.all_direct()) context_.backend().spread(assembly(routing), gradient, vectors);
  context_.exchange().all_to_all(vectors, routing.own_vectors, vectors, routing.served_vectors,
                                 Stream::kCompute);
  return {gradient, static_cast<size_t>(routing.bags.samples * output_dim())};
}

void Step::reconfigure(const Config& config) {
  config_ = config;
  tables_.clocks().configure(optimizers_of(config));
}

void Step::route(const Batch& batch, Routing& routing) {
  const Lanes& lanes = layout_.lanes();
  const int64_t samples = samples_of(batch, lanes.feature_count);
  const int64_t ids = std::ssize(batch.indices);
  const int64_t bags = samples * lanes.feature_count;
  // A bag has one piece, or at most one for each id and each shard.
  const int64_t pieces = std::min(bags + ids, samples * lanes.lane_count);
  routing.bags = {
      .samples = samples,
      .pieces = routing.piece_map.reserve(layout_.any_split() ? samples * lanes.lane_count : 0),
      .scales = routing.scales.reserve(layout_.all_direct() ? 0 : bags)};
  context_.backend().route({.lanes = lanes,
                            .indices = batch.indices.data(),
                            .id_count = ids,
                            .offsets = batch.offsets.data(),
                            .bad_ids = config_.runtime.bad_ids,
                            .bags = routing.bags,
                            .counts = counts_.device(),
                            .message = routing.outbox.reserve(lanes.lane_count + pieces + ids)});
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
